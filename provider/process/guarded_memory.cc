#include "provider/process/guarded_memory.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <valgrind/memcheck.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <utility>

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
constexpr int kGenerations = 64;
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

[[gnu::noinline]] void HandleFault(int generation, int signal, siginfo_t* info, void* context) {
  if (accessing_thread == pthread_self() && info->si_code > 0) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(recovery, 1);
  }
  PassOn(chains[signal == SIGBUS].previous[generation], signal, info, context);
}

template <int kGeneration>
void OnFault(int signal, siginfo_t* info, void* context) {
  HandleFault(kGeneration, signal, info, context);
}

constexpr auto kHandlers = []<int... kEach>(std::integer_sequence<int, kEach...>) {
  return std::array{&OnFault<kEach>...};
}(std::make_integer_sequence<int, kGenerations>());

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

bool EndAccess(bool succeeded) {
  accessing_thread.store(0, std::memory_order_relaxed);
  PinnedPages::in_use.store(false, std::memory_order_release);
  return succeeded;
}

// `access` returns whether it found the pages intact.
template <typename Access>
bool Guarded(const Access& access) {
  KeepArmed();
  if (sigsetjmp(recovery, /*savemask=*/0)) return EndAccess(false);
  accessing_thread.store(pthread_self(), std::memory_order_relaxed);
  PinnedPages::in_use = true;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool intact = access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return EndAccess(intact);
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

const bool kUnderValgrind = [] { return RUNNING_ON_VALGRIND != 0; }();

// A program may send bytes that it never set, such as padding, and a card does not mind.
void CopyOut(const uint8_t* from, rvt::MutableBytes into) {
  kCopy(into.data(), from, into.size());
  if (kUnderValgrind) VALGRIND_MAKE_MEM_DEFINED(into.data(), into.size());
}

uint32_t CopyOutWithCrc(uint32_t crc, const uint8_t* from, rvt::MutableBytes into) {
  if (!__tsan_init && !kUnderValgrind) return rvt::CopyWithCrc32(crc, from, into);
  CopyOut(from, into);
  return rvt::Crc32(crc, into);
}

// memcpy stores in any order, and programs watch a message's last bytes for its arrival (RC-50).
void CopyInOrder(uint64_t address, rvt::Bytes from) {
  const size_t body = from.size() - std::min(from.size(), sizeof(uint64_t));
  kCopy(PointerTo(address), from.data(), body);
  uint8_t* tail = PointerTo(address + body);
  if (from.size() >= sizeof(uint64_t) && (address + body) % sizeof(uint64_t) == 0) {
    uint64_t word = 0;
    std::memcpy(&word, &from[body], sizeof word);
    return __atomic_store_n(reinterpret_cast<uint64_t*>(tail), word, __ATOMIC_RELEASE);
  }
  for (const uint8_t byte : from.subspan(body)) __atomic_store_n(tail++, byte, __ATOMIC_RELEASE);
}

}  // namespace

void GuardedMemory::InstallGuard() {
  for (Chain& chain : chains) Install(chain);
}

void GuardedMemory::Pin(rvt::MrId mr, uint64_t address, uint64_t length) {
  pins_.try_emplace(mr, address, length);
}

bool GuardedMemory::IsIntact(rvt::MrId mr, uint64_t address, uint64_t length) const {
  if (!PinnedPages::AnyLost()) [[likely]] {
    return true;
  }
  const auto pinned = pins_.find(mr);
  return pinned == pins_.end() || pinned->second.IsIntact(address, length);
}

bool GuardedMemory::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  return into.empty() || Guarded([&] {
           if (!IsIntact(mr, address, into.size())) return false;
           CopyOut(PointerTo(address), into);
           return true;
         });
}

size_t GuardedMemory::ReadMemoryWithCrc(rvt::MrId mr, uint64_t address,
                                        std::span<rvt::CrcSlot> slots) {
  volatile size_t filled = 0;  // it is read after a jump out of the loop
  Guarded([&] {
    uint64_t from = address;
    for (rvt::CrcSlot& slot : slots) {
      if (!IsIntact(mr, from, slot.bytes.size())) return false;
      slot.crc = CopyOutWithCrc(slot.crc, PointerTo(from), slot.bytes);
      from += slot.bytes.size();
      filled = filled + 1;
    }
    return true;
  });
  return filled;
}

bool GuardedMemory::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  return from.empty() || Guarded([&] {
           if (!IsIntact(mr, address, from.size())) return false;
           CopyInOrder(address, from);
           return true;
         });
}

std::optional<uint64_t> GuardedMemory::UpdateWord(rvt::MrId mr, uint64_t address,
                                                  rvt::Operation operation, uint64_t swap_or_add,
                                                  uint64_t compare) {
  auto* word = reinterpret_cast<uint64_t*>(address);
  uint64_t before = compare;
  const bool reached = Guarded([&] {
    if (!IsIntact(mr, address, sizeof *word)) return false;
    if (operation == rvt::Operation::kCompareSwap) {
      __atomic_compare_exchange_n(word, &before, swap_or_add, /*weak=*/false, __ATOMIC_SEQ_CST,
                                  __ATOMIC_SEQ_CST);
    } else if (operation == rvt::Operation::kFetchAdd) {
      before = __atomic_fetch_add(word, swap_or_add, __ATOMIC_SEQ_CST);
    } else {
      before = __atomic_exchange_n(word, swap_or_add, __ATOMIC_SEQ_CST);
    }
    return true;
  });
  if (kUnderValgrind) VALGRIND_MAKE_MEM_DEFINED(&before, sizeof before);
  return reached ? std::optional(before) : std::nullopt;
}

}  // namespace softrvt::provider
