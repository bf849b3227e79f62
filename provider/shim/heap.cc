// glibc's allocator gives pages back with system calls that no symbol leads to, so its entry points
// are watched instead, and what it did is read from its own records. Other allocators call munmap
// and madvise as any program does.
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "provider/shim/interpose.h"
#include "provider/shim/memory.h"

extern "C" void* __curbrk;

namespace softrvt::shim {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local FreeWatcher* free_watcher = nullptr;

constexpr uint64_t kPage = 4096;  // or a multiple of it
std::atomic<bool> is_glibc;
bool heaps_have_usual_size;

// The two words in front of each block.
struct Chunk {
  static const Chunk& Of(void* block) { return static_cast<const Chunk*>(block)[-1]; }

  bool has_own_mapping() const { return size_and_flags & 2; }
  bool is_in_thread_heap() const { return size_and_flags & 4; }
  uint64_t size() const { return size_and_flags & ~uint64_t{7}; }
  uint64_t mapping_begin() const { return reinterpret_cast<uint64_t>(this) - offset_in_mapping; }
  uint64_t mapping_end() const { return reinterpret_cast<uint64_t>(this) + size(); }

  uint64_t offset_in_mapping;
  uint64_t size_and_flags;
};

// The start of a heap of any arena but the main one.
struct Heap {
  static constexpr uint64_t kBytes = 64 << 20;  // also its alignment

  void* arena;
  void* previous;  // null in the arena's first heap, which is never unmapped
  volatile uint64_t size;
};

uint64_t Break() {
  return reinterpret_cast<uint64_t>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

bool IsUnmapped(uint64_t page) {
  const int saved_errno = errno;
  unsigned char resident = 0;
  const bool unmapped = mincore(reinterpret_cast<void*>(page), 1, &resident) != 0;
  errno = saved_errno;
  return unmapped;
}

template <typename Call>
void TrimMainHeap(Call call) {
  const Loss loss;
  const uint64_t before = Break();
  call();
  if (const uint64_t after = Break(); after < before) {
    loss.Report((after + getpagesize() - 1) & -uint64_t(getpagesize()), before);
  }
}

// `call` frees some or all of a block that has no mapping of its own.
template <typename Call>
void TrimHeapOf(void* block, Call call) {
  const Chunk& chunk = Chunk::Of(block);
  if (!chunk.is_in_thread_heap() || !heaps_have_usual_size) return TrimMainHeap(call);
  const uint64_t start = reinterpret_cast<uint64_t>(block) & -Heap::kBytes;
  const Heap& heap = *reinterpret_cast<const Heap*>(start);
  const Loss loss;
  if (heap.previous == nullptr) {
    const uint64_t before = heap.size;
    call();
    return loss.Report(start + heap.size, start + before);
  }
  const bool worth_a_system_call = chunk.size() >= 16 * kPage;
  call();
  if (worth_a_system_call && IsUnmapped(start)) loss.Report(start, start + Heap::kBytes);
}

bool IsWatched(void* block) { return is_glibc.load(std::memory_order_acquire) && block; }

// The watcher may itself call free, and may delete itself as its watch ends.
[[gnu::noinline]] bool IsKept(void* block) {
  FreeWatcher* const watcher = std::exchange(free_watcher, nullptr);
  FreeWatcher* const outer = watcher->outer;
  const FreeWatcher::Verdict verdict = watcher->OnFree(block);
  free_watcher = verdict == FreeWatcher::Verdict::kNotYet ? watcher : outer;
  return verdict == FreeWatcher::Verdict::kKeep;
}

[[gnu::noinline]] void Free(void (*next)(void*), void* block) {
  const Chunk& chunk = Chunk::Of(block);
  if (!chunk.has_own_mapping()) return TrimHeapOf(block, [=] { next(block); });
  Loss().Report(chunk.mapping_begin(), chunk.mapping_end());
  next(block);
}

[[gnu::noinline]] void* Reallocate(void* (*next)(void*, size_t), void* block, size_t bytes) {
  const Chunk& chunk = Chunk::Of(block);
  void* result = nullptr;
  if (!chunk.has_own_mapping()) {
    TrimHeapOf(block, [&] { result = next(block, bytes); });
    return result;
  }
  const Loss loss;
  const uint64_t begin = chunk.mapping_begin();
  const uint64_t end = chunk.mapping_end();
  result = next(block, bytes);
  if (result || bytes == 0) loss.Report(result == block ? chunk.mapping_end() : begin, end);
  return result;
}

}  // namespace
}  // namespace softrvt::shim

namespace shim = softrvt::shim;

INTERPOSE(void, free, void* block) {
  if (!next_free.load(std::memory_order_relaxed)) [[unlikely]] {
    // dlsym frees the message of an earlier failure. That one block is leaked.
    static std::atomic<bool> resolving;
    if (resolving.exchange(true)) return;
  }
  if (shim::free_watcher && block && shim::IsKept(block)) return;
  return shim::IsWatched(block) ? shim::Free(NEXT(free), block) : NEXT(free)(block);
}

INTERPOSE(void*, realloc, void* block, size_t bytes) {
  return shim::IsWatched(block) ? shim::Reallocate(NEXT(realloc), block, bytes)
                                : NEXT(realloc)(block, bytes);
}

INTERPOSE(int, malloc_trim, size_t pad) {
  int result = 0;
  shim::TrimMainHeap([&] { result = NEXT(malloc_trim)(pad); });
  return result;
}

shim::FreeWatcher*& shim::OwnFreeWatcher() { return free_watcher; }

void shim::ExamineAllocator() {
  void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  const char* tunables = getenv("GLIBC_TUNABLES");
  heaps_have_usual_size = !tunables || !strstr(tunables, "hugetlb");
  is_glibc = libc && dlsym(libc, "free") == reinterpret_cast<void*>(NEXT(free));
}
