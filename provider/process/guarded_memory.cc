#include "provider/process/guarded_memory.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cinttypes>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "provider/shim/hooks.h"
#include "rvt/wire/crc32.h"

extern "C" [[gnu::weak]] void __tsan_init();

namespace softrvt::provider {
namespace {

// The access in progress; the process's lock allows only one. Thread-local storage will not do: in
// a library loaded late it is either scarce, or allocated on first use, perhaps in the handler.
std::atomic<pthread_t> accessing_thread = 0;
sigjmp_buf recovery;

// A handler that the program installs over ours may pass faults on to ours. Each installation
// therefore has its own entry point and its own predecessor, or a fault would go round for ever.
constexpr int kGenerations = 8;
struct Chain {
  int signal;
  int installed = 0;
  struct sigaction previous[kGenerations] = {};
};
Chain chains[] = {{SIGSEGV}, {SIGBUS}};

void PassOn(struct sigaction& slot, int signal, siginfo_t* info, void* context) {
  struct sigaction previous = slot;
  const bool sent = info->si_code <= 0;  // by kill, rather than by a fault that will recur
  if (previous.sa_handler == SIG_IGN && sent) return;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    sigaction(signal, &previous, nullptr);
    if (sent) raise(signal);
    return;
  }
  if (previous.sa_flags & SA_RESETHAND) slot.sa_handler = SIG_DFL;
  if (!(previous.sa_flags & SA_NODEFER)) sigaddset(&previous.sa_mask, signal);
  pthread_sigmask(SIG_BLOCK, &previous.sa_mask, nullptr);
  if (previous.sa_flags & SA_SIGINFO) return previous.sa_sigaction(signal, info, context);
  previous.sa_handler(signal);
}

template <int kGeneration>
void OnFault(int signal, siginfo_t* info, void* context) {
  if (accessing_thread == pthread_self() && info->si_code > 0) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(recovery, 1);
  }
  PassOn(chains[signal == SIGBUS].previous[kGeneration], signal, info, context);
}

constexpr decltype(&OnFault<0>) kHandlers[kGenerations] = {
    OnFault<0>, OnFault<1>, OnFault<2>, OnFault<3>, OnFault<4>, OnFault<5>, OnFault<6>, OnFault<7>};

void Install(Chain& chain) {
  struct sigaction current = {};
  sigaction(chain.signal, nullptr, &current);
  for (const auto handler : kHandlers) {
    if (current.sa_sigaction == handler) return;
  }
  int generation = 0;
  while (generation < chain.installed &&
         chain.previous[generation].sa_handler != current.sa_handler) {
    ++generation;
  }
  if (generation == kGenerations) return;
  if (generation == chain.installed) ++chain.installed;
  chain.previous[generation] = current;

  struct sigaction guard = {};
  guard.sa_sigaction = kHandlers[generation];
  guard.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  sigaction(chain.signal, &guard, nullptr);
}

// The program may have put a handler in front of ours, or blocked the signals in this thread, and
// then a fault would kill it. Each thread notes how many such changes it has made up for.
void KeepArmed() {
  static const std::atomic<uintptr_t>* const changes =
      shim::Find() ? &shim::Find()->FaultSignalChanges() : nullptr;
  static pthread_key_t seen;
  static const bool has_key = pthread_key_create(&seen, nullptr) == 0;
  if (!changes || !has_key) return;
  void* const count = reinterpret_cast<void*>(changes->load(std::memory_order_relaxed));
  if (pthread_getspecific(seen) == count) return;
  pthread_setspecific(seen, count);

  GuardedMemory::InstallGuard();
  sigset_t faults;
  sigemptyset(&faults);
  for (const Chain& chain : chains) sigaddset(&faults, chain.signal);
  pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
}

template <typename Access>
bool Guarded(const Access& access) {
  KeepArmed();
  if (sigsetjmp(recovery, /*savemask=*/0)) {
    accessing_thread.store(0, std::memory_order_relaxed);
    return false;
  }
  accessing_thread.store(pthread_self(), std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  accessing_thread.store(0, std::memory_order_relaxed);
  return true;
}

uint8_t* PointerTo(uint64_t address) { return reinterpret_cast<uint8_t*>(address); }

// ThreadSanitizer cannot see a card's DMA, nor the ordering that the network gives it, so it must
// not see ours. Its annotations will not do: leaving a fault's handler unbalances them.
using CopyFunction = void* (*)(void*, const void*, size_t);
CopyFunction FindUnwatchedCopy() {
  void* const libc = __tsan_init ? dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* const own = libc ? dlsym(libc, "memcpy") : nullptr;
  return own ? reinterpret_cast<CopyFunction>(own) : std::memcpy;
}
const CopyFunction kCopy = FindUnwatchedCopy();

uint32_t CopyUnwatchedWithCrc(uint32_t crc, const uint8_t* from, rvt::MutableBytes into) {
  if (!__tsan_init) return rvt::CopyWithCrc32(crc, from, into);  // which may call memcpy
  kCopy(into.data(), from, into.size());
  return rvt::Crc32(crc, into);
}

// Empty if the list of mappings cannot be read.
std::optional<bool> MappingsCover(uint64_t start, uint64_t end, bool writable) {
  FILE* maps = fopen("/proc/self/maps", "re");
  if (!maps) return std::nullopt;
  uint64_t low = 0;
  uint64_t high = 0;
  char rights[5];
  while (start < end &&
         fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &low, &high, rights) == 3) {
    if (high <= start) continue;
    if (low > start || rights[0] != 'r' || (writable && rights[1] != 'w')) break;
    start = high;
  }
  fclose(maps);
  return start >= end;
}

}  // namespace

void GuardedMemory::InstallGuard() {
  for (Chain& chain : chains) Install(chain);
}

bool GuardedMemory::ReadMemory(rvt::MrId, uint64_t address, rvt::MutableBytes into) {
  return into.empty() || Guarded([&] { kCopy(into.data(), PointerTo(address), into.size()); });
}

size_t GuardedMemory::ReadMemoryWithCrc(rvt::MrId, uint64_t address,
                                        std::span<rvt::CrcSlot> slots) {
  volatile size_t filled = 0;  // it is read after a jump out of the loop
  Guarded([&] {
    const uint8_t* from = PointerTo(address);
    for (rvt::CrcSlot& slot : slots) {
      slot.crc = CopyUnwatchedWithCrc(slot.crc, from, slot.bytes);
      from += slot.bytes.size();
      filled = filled + 1;
    }
  });
  return filled;
}

bool GuardedMemory::WriteMemory(rvt::MrId, uint64_t address, rvt::Bytes from) {
  // memcpy stores in any order, and programs watch a message's last bytes for its arrival (RC-50).
  const size_t body = from.size() - std::min(from.size(), sizeof(uint64_t));
  return from.empty() || Guarded([&] {
           kCopy(PointerTo(address), from.data(), body);
           uint8_t* tail = PointerTo(address + body);
           if (from.size() >= sizeof(uint64_t) && (address + body) % sizeof(uint64_t) == 0) {
             uint64_t word = 0;
             std::memcpy(&word, &from[body], sizeof word);
             return __atomic_store_n(reinterpret_cast<uint64_t*>(tail), word, __ATOMIC_RELEASE);
           }
           for (const uint8_t byte : from.subspan(body)) {
             __atomic_store_n(tail++, byte, __ATOMIC_RELEASE);
           }
         });
}

std::optional<uint64_t> GuardedMemory::UpdateWord(rvt::MrId, uint64_t address,
                                                  rvt::Operation operation, uint64_t swap_or_add,
                                                  uint64_t compare) {
  auto* word = reinterpret_cast<uint64_t*>(address);
  uint64_t before = compare;
  const bool reached = Guarded([&] {
    if (operation == rvt::Operation::kCompareSwap) {
      __atomic_compare_exchange_n(word, &before, swap_or_add, /*weak=*/false, __ATOMIC_SEQ_CST,
                                  __ATOMIC_SEQ_CST);
    } else if (operation == rvt::Operation::kFetchAdd) {
      before = __atomic_fetch_add(word, swap_or_add, __ATOMIC_SEQ_CST);
    } else {
      before = __atomic_exchange_n(word, swap_or_add, __ATOMIC_SEQ_CST);
    }
  });
  return reached ? std::optional(before) : std::nullopt;
}

bool IsAccessible(uint64_t address, uint64_t length, bool writable) {
  if (length == 0) return true;
  const uint64_t end = address + length;
  if (end < address) return false;
  const uint64_t start = address - address % getpagesize();

  // Faulting a small range in is far quicker than reading the list of mappings. A large one may be
  // sparse, and is left so.
  constexpr uint64_t kSmallBytes = 256 << 10;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (length <= kSmallBytes && madvise(PointerTo(start), end - start, advice) == 0) return true;
  const std::optional<bool> covered = MappingsCover(start, end, writable);
  return covered ? *covered : msync(PointerTo(start), end - start, MS_ASYNC) == 0;
}

}  // namespace softrvt::provider
