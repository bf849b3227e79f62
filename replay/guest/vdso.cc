// The vDSO reads clocks with no system call. Each of its functions gets a jump to one of ours.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "replay/guest/call.h"
#include "replay/guest/calls/clock.h"
#include "replay/guest/tricks.h"

namespace softrvt::replay {
namespace {

// glibc 2.41 asks at its start whether the vDSO has this, and from then on makes no system call of
// its own. Whoever asks later is told no.
long GetRandom(void* buffer, size_t length, unsigned flags, void*, size_t state_bytes) {
  if (state_bytes == ~size_t{0}) return -ENOSYS;
  const long count = syscall(SYS_getrandom, buffer, length, flags);
  return count < 0 ? -errno : count;
}

uintptr_t ReplacementOf(std::string_view name) {
  if (name == "__vdso_clock_gettime") return reinterpret_cast<uintptr_t>(GetClock);
  if (name == "__vdso_gettimeofday") return reinterpret_cast<uintptr_t>(GetTimeOfDay);
  if (name == "__vdso_time") return reinterpret_cast<uintptr_t>(GetSeconds);
  if (name == "__vdso_getcpu") return reinterpret_cast<uintptr_t>(GetProcessor);
  if (name == "__vdso_getrandom") return reinterpret_cast<uintptr_t>(GetRandom);
  return 0;
}

// A function may be shorter than this, but each starts on a boundary of 16 bytes.
struct [[gnu::packed]] Jump {
  uint8_t load_rax[2] = {0x48, 0xb8};
  uintptr_t target = 0;
  uint8_t jump_to_rax[2] = {0xff, 0xe0};
};

}  // namespace

bool RedirectVdso(Elf64_Ehdr* vdso) {
  char* const base = reinterpret_cast<char*>(vdso);
  const std::span sections(reinterpret_cast<Elf64_Shdr*>(base + vdso->e_shoff), vdso->e_shnum);
  const auto table = std::ranges::find(sections, Elf64_Word{SHT_DYNSYM}, &Elf64_Shdr::sh_type);
  const size_t size = vdso->e_shoff + sections.size_bytes();
  if (table == sections.end() ||
      Kernel(SYS_mprotect, base, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    return false;
  }
  const char* const names = base + sections[table->sh_link].sh_offset;
  for (const Elf64_Sym& symbol : std::span(reinterpret_cast<Elf64_Sym*>(base + table->sh_offset),
                                           table->sh_size / sizeof(Elf64_Sym))) {
    if (const uintptr_t target = ReplacementOf(names + symbol.st_name)) {
      new (base + symbol.st_value) Jump{.target = target};
    }
  }
  return Kernel(SYS_mprotect, base, size, PROT_READ | PROT_EXEC) == 0;
}

}  // namespace softrvt::replay
