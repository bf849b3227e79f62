// libc's calls that take pages out of the address space. An adapter pins the pages of a region, and
// so never reaches what is mapped there later. The provider cannot, and has to be told.
//
// UCX, libfabric and Open MPI overwrite these functions inside libc. The shim stands in front of
// that, and also sees the syscall() with which their hooks end.
#include "provider/shim/memory.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>

#include "provider/shim/interpose.h"
#include "provider/shim/signals.h"

namespace softrvt::shim {

std::atomic<PageWatcher*> page_watcher;

void WatchPages(PageWatcher* watcher) {
  if (!page_watcher) ExamineAllocator();
  page_watcher = watcher;
}

namespace {

// Addresses and results are numbers here, as the kernel has them.
constexpr long kFailed = -1;

uint64_t RoundUp(uint64_t bytes) { return (bytes + getpagesize() - 1) & -uint64_t(getpagesize()); }

// Null too for a range that the kernel will refuse.
PageWatcher* WatcherOf(uint64_t address, uint64_t length) {
  PageWatcher* watcher = page_watcher;
  constexpr uint64_t kAddressSpace = uint64_t{1} << 56;
  const bool valid = length > 0 && length < kAddressSpace && address < kAddressSpace;
  return watcher && valid && address % getpagesize() == 0 ? watcher : nullptr;
}

void BeforeUnmap(uint64_t address, uint64_t length) {
  if (PageWatcher* watcher = WatcherOf(address, length)) {
    watcher->OnUnmap(address, address + length, PageWatcher::kAllPins);
  }
}

template <typename Call>
long Map(uint64_t address, uint64_t length, int flags, Call call) {
  if ((flags & MAP_FIXED) && !(flags & MAP_FIXED_NOREPLACE)) BeforeUnmap(address, length);
  const long result = call();
  // These pages are new, even if the old ones left unseen, as a thread's stack does.
  if (result != kFailed && !(flags & MAP_FIXED)) BeforeUnmap(result, length);
  return result;
}

template <typename Call>
long Remap(uint64_t address, uint64_t old_length, uint64_t new_length, Call call) {
  const Loss loss;
  const long result = call();
  if (result == kFailed) return result;
  const uint64_t kept = uint64_t(result) == address ? RoundUp(std::min(old_length, new_length)) : 0;
  loss.Report(address + kept, address + old_length);
  loss.Report(result + kept, result + new_length);
  return result;
}

void BeforeAdvice(uint64_t address, uint64_t length, int advice) {
  if (advice == MADV_REMOVE) return BeforeUnmap(address, length);
  PageWatcher* watcher = advice == MADV_DONTNEED ? WatcherOf(address, length) : nullptr;
  if (watcher) watcher->OnDiscard(address, address + length);
}

template <typename Call>
long Attach(int segment, Call call) {
  const long result = call();
  shmid_ds status = {};
  if (result != kFailed && page_watcher && shmctl(segment, IPC_STAT, &status) == 0) {
    BeforeUnmap(result, status.shm_segsz);
  }
  return result;
}

void BeforeDetach(uint64_t address) {
  if (PageWatcher* watcher = WatcherOf(address, 1)) watcher->OnDetach(address);
}

template <typename Where, typename Call>
long MoveBreak(Where where, Call call) {
  if (!page_watcher) return call();
  const Loss loss;
  const uint64_t before = where();
  const long result = call();
  loss.Report(RoundUp(where()), before);
  return result;
}

bool IsInLibibverbs(void* code) {
  Dl_info module = {};
  return dladdr(code, &module) != 0 && strstr(module.dli_fname, "/libibverbs") != nullptr;
}

uint64_t Number(void* address) { return reinterpret_cast<uint64_t>(address); }
void* Pointer(long address) { return reinterpret_cast<void*>(address); }

}  // namespace
}  // namespace softrvt::shim

namespace shim = softrvt::shim;
using shim::Number;
using shim::Pointer;

INTERPOSE(int, munmap, void* address, size_t length) {
  shim::BeforeUnmap(Number(address), length);
  return NEXT(munmap)(address, length);
}

#define INTERPOSE_MMAP(name)                                                                      \
  INTERPOSE(void*, name, void* address, size_t length, int rights, int flags, int fd, off_t at) { \
    const auto call = [&] { return Number(NEXT(name)(address, length, rights, flags, fd, at)); }; \
    return Pointer(shim::Map(Number(address), length, flags, call));                              \
  }
INTERPOSE_MMAP(mmap)
INTERPOSE_MMAP(mmap64)

INTERPOSE(void*, mremap, void* address, size_t old_length, size_t new_length, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return Pointer(shim::Remap(Number(address), old_length, new_length, [&] {
    return Number(NEXT(mremap)(address, old_length, new_length, flags, target));
  }));
}

// After ibv_fork_init, libibverbs keeps registered pages out of children, to protect a pinning that
// we do not have. The children would crash on whatever shares those pages.
INTERPOSE(int, madvise, void* address, size_t length, int advice) {
  const bool about_fork = advice == MADV_DONTFORK || advice == MADV_DOFORK;
  if (about_fork && shim::IsInLibibverbs(__builtin_return_address(0))) return 0;
  shim::BeforeAdvice(Number(address), length, advice);
  return NEXT(madvise)(address, length, advice);
}

// libibverbs would ask RDMA netlink, which the shim refuses.
extern "C" [[gnu::visibility("default")]] ibv_fork_status ibv_is_fork_initialized() {
  return IBV_FORK_UNNEEDED;
}

INTERPOSE(void*, shmat, int segment, void* address, int flags) {
  return Pointer(
      shim::Attach(segment, [&] { return Number(NEXT(shmat)(segment, address, flags)); }));
}
INTERPOSE(int, shmdt, void* address) {
  shim::BeforeDetach(Number(address));
  return NEXT(shmdt)(address);
}

INTERPOSE(void*, sbrk, intptr_t change) {
  if (change >= 0) return NEXT(sbrk)(change);
  return Pointer(shim::MoveBreak([] { return Number(NEXT(sbrk)(0)); },
                                 [&] { return Number(NEXT(sbrk)(change)); }));
}
INTERPOSE(int, brk, void* end) {
  return static_cast<int>(
      shim::MoveBreak([] { return Number(NEXT(sbrk)(0)); }, [&] { return NEXT(brk)(end); }));
}

// On every ABI that we support, these are passed as a variadic call passes them.
INTERPOSE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
  const auto call = [=] { return NEXT(syscall)(number, a, b, c, d, e, f); };
  switch (number) {
    case SYS_mmap:
      return shim::Map(a, b, static_cast<int>(d), call);
    case SYS_mremap:
      return shim::Remap(a, b, c, call);
    case SYS_shmat:
      return shim::Attach(static_cast<int>(a), call);
    case SYS_brk:
      return shim::MoveBreak([] { return NEXT(syscall)(SYS_brk, 0, 0, 0, 0, 0, 0); }, call);
    case SYS_munmap:
      shim::BeforeUnmap(a, b);
      break;
    case SYS_madvise:
      shim::BeforeAdvice(a, b, static_cast<int>(c));
      break;
    case SYS_shmdt:
      shim::BeforeDetach(a);
      break;
    case SYS_rt_sigaction:
    case SYS_rt_sigprocmask: {
      const long result = call();
      if (b != 0) ++shim::fault_signal_changes;
      return result;
    }
    default:
      break;
  }
  return call();
}
