// Binds the provider's calls to libc itself, past every preloaded library. librspreload, for one,
// would turn our sockets into rsockets, which we would then have to carry.
//
// When the provider is loaded, this rewrites its table of imported functions. So it covers any call
// that the provider makes, and no call site has to know.
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace softrvt::provider {
namespace {

// What the process must have only one of: allocators and sanitizers replace these on purpose.
bool IsSharedWithProgram(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {
      "malloc",    "calloc", "realloc", "free",     "aligned_alloc", "posix_memalign",
      "mmap",      "munmap", "mem",     "str",      "sig",           "__sigsetjmp",
      "__longjmp", "dl",     "__tls_",  "pthread_", "__pthread_",    "__cxa_"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

uintptr_t Base() { return reinterpret_cast<uintptr_t>(&__ehdr_start); }

uintptr_t DynamicEntry(Elf64_Sxword tag) {
  const Elf64_Dyn* entry = _DYNAMIC;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_un.d_val;
}

// The loader has turned the offset into an address.
template <typename Item>
const Item* DynamicTable(Elf64_Sxword tag) {
  return reinterpret_cast<const Item*>(DynamicEntry(tag));
}

void ProtectImports(int rights) {
  const auto* first = reinterpret_cast<const Elf64_Phdr*>(Base() + __ehdr_start.e_phoff);
  for (const Elf64_Phdr& segment : std::span(first, __ehdr_start.e_phnum)) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    const uintptr_t page_mask = -static_cast<uintptr_t>(getpagesize());
    const uintptr_t begin = (Base() + segment.p_vaddr) & page_mask;
    const uintptr_t end = (Base() + segment.p_vaddr + segment.p_memsz) & page_mask;
    mprotect(reinterpret_cast<void*>(begin), end - begin, rights);
  }
}

void Rebind(void* libc, Elf64_Sxword table, Elf64_Sxword table_bytes) {
  const auto* symbols = DynamicTable<Elf64_Sym>(DT_SYMTAB);
  const size_t count = DynamicEntry(table_bytes) / sizeof(Elf64_Rela);
  for (const Elf64_Rela& relocation : std::span(DynamicTable<Elf64_Rela>(table), count)) {
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    const char* name = DynamicTable<char>(DT_STRTAB) + symbol.st_name;
    void* const own = IsSharedWithProgram(name) ? nullptr : dlsym(libc, name);
    // One that nobody has replaced keeps the version that it was linked with.
    if (own && own != dlsym(RTLD_DEFAULT, name)) {
      *reinterpret_cast<void**>(Base() + relocation.r_offset) = own;
    }
  }
}

// It runs before any other code of the provider.
[[gnu::constructor(101)]] void BindToLibc() {
  void* const libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (!libc) return;
  ProtectImports(PROT_READ | PROT_WRITE);
  Rebind(libc, DT_JMPREL, DT_PLTRELSZ);
  Rebind(libc, DT_RELA, DT_RELASZ);
  ProtectImports(PROT_READ);
  dlerror();  // some imports are not libc's, which is not the program's business
}

}  // namespace
}  // namespace softrvt::provider
