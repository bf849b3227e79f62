// Futexes, whose queues are in the job's table of threads.
#include <linux/futex.h>

#include <climits>

#include "replay/guest/call.h"

namespace softrvt::replay {
namespace {

struct Futex {
  std::atomic<uint32_t>* word;
  bool shared;

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(word); }
};

bool SharesOurMemory(const Thread& thread) {
  return job->processes[thread.process].address_space == OwnProcess().address_space;
}

// Another process may have the word at any address with the same offset in its page. Such waiters
// are all woken, since a futex is allowed to wake for nothing.
long WakeOtherProcesses(const Futex& futex) {
  constexpr uintptr_t kPage = 4096;
  long woken = 0;
  for (Thread& thread : job->threads.all()) {
    if (thread.used && thread.futex && thread.futex_shared && !SharesOurMemory(thread) &&
        thread.futex % kPage == futex.address() % kPage) {
      thread.futex = 0;
      WakeBy(*job, thread, job->now);
      ++woken;
    }
  }
  return woken;
}

long Wake(const Futex& futex, int most, uint32_t bits = FUTEX_BITSET_MATCH_ANY) {
  long woken = 0;
  for (; woken < most; ++woken) {
    Thread* first = nullptr;
    for (Thread& thread : job->threads.all()) {
      if (thread.used && thread.futex == futex.address() && SharesOurMemory(thread) &&
          (thread.futex_bits & bits) && (!first || thread.futex_ticket < first->futex_ticket)) {
        first = &thread;
      }
    }
    if (!first) break;
    first->futex = 0;
    WakeBy(*job, *first, job->now);
  }
  if (futex.shared) woken = std::min<long>(woken + WakeOtherProcesses(futex), most);
  return woken;
}

long AfterWaking(long woken) {
  if (woken != 0) NoteUsefulCall();
  if (woken != 0) SchedulingPoint();
  return woken;
}

long WaitOn(const Call& call, const Futex& futex, uint32_t expected, uint32_t bits,
            Nanos deadline) {
  if (*futex.word != expected) return -EAGAIN;
  if (deadline <= job->now) return Idle(call.name), -ETIMEDOUT;
  Thread& self = Self();
  self.futex = futex.address();
  self.futex_bits = bits;
  self.futex_shared = futex.shared;
  self.futex_ticket = ++job->serial;
  // When a thread ends, the kernel changes the words of its joiners and of its robust mutexes.
  const Wait wait = {.events = kSignals, .deadline = deadline, .restartable = deadline == kNever};
  const long result =
      Await(call, wait, [&] { return self.futex && *futex.word == expected ? kNotYet : 0; });
  self.futex = 0;
  return result == kTimedOut ? -ETIMEDOUT : result;
}

// There are no priorities to inherit, so these are plain locks that hold their owner's TID.
long LockWithInheritance(const Call& call, const Futex& futex, Nanos deadline, bool only_try) {
  for (const auto tid = static_cast<uint32_t>(Self().tid);;) {
    const uint32_t value = *futex.word;
    if ((value & FUTEX_TID_MASK) == tid) return -EDEADLK;
    if ((value & FUTEX_TID_MASK) == 0) return *futex.word = value | tid | FUTEX_WAITERS, 0;
    if (only_try) return -EAGAIN;
    *futex.word = value | FUTEX_WAITERS;
    const long result = WaitOn(call, futex, *futex.word, FUTEX_BITSET_MATCH_ANY, deadline);
    if (result != 0) return result == -EINTR ? kRestart : result;
  }
}

long Serve(Call& call) {
  const int operation = call.Int(1) & FUTEX_CMD_MASK;
  const Futex futex = {call.Pointer<std::atomic<uint32_t>>(0), !(call.Int(1) & FUTEX_PRIVATE_FLAG)};
  const clockid_t clock = call.Int(1) & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
  const timespec* const time = call.Pointer<timespec>(3);
  const int value = call.Int(2), third = call.Int(5);
  if (!futex.word) return -EFAULT;
  switch (operation) {
    case FUTEX_WAIT:
      if (time && !IsValid(*time)) return -EINVAL;
      return WaitOn(call, futex, value, FUTEX_BITSET_MATCH_ANY, DeadlineOf(time));
    case FUTEX_WAIT_BITSET:
      if (third == 0 || (time && !IsValid(*time))) return -EINVAL;
      return WaitOn(call, futex, value, third, DeadlineOf(time, true, clock));
    case FUTEX_WAKE:
      return AfterWaking(Wake(futex, std::max(value, 1)));
    case FUTEX_WAKE_BITSET:
      return AfterWaking(Wake(futex, std::max(value, 1), third));
    case FUTEX_CMP_REQUEUE:
      if (*futex.word != static_cast<uint32_t>(third)) return -EAGAIN;
      [[fallthrough]];
    case FUTEX_REQUEUE:  // waking them all is correct, only slower
      return AfterWaking(Wake(futex, INT_MAX));
    case FUTEX_WAKE_OP: {
      if (const long error = call.PassOn(); error < 0) return error;  // it changes the second word
      const Futex second = {call.Pointer<std::atomic<uint32_t>>(4), futex.shared};
      return AfterWaking(Wake(futex, value) + Wake(second, INT_MAX));
    }
    case FUTEX_LOCK_PI:
      return LockWithInheritance(call, futex, DeadlineOf(time, true, CLOCK_REALTIME), false);
    case FUTEX_LOCK_PI2:
      return LockWithInheritance(call, futex, DeadlineOf(time, true, clock), false);
    case FUTEX_TRYLOCK_PI:
      return LockWithInheritance(call, futex, kNever, true);
    case FUTEX_UNLOCK_PI:
      if (static_cast<pid_t>(*futex.word & FUTEX_TID_MASK) != Self().tid) return -EPERM;
      *futex.word = 0;
      return AfterWaking(Wake(futex, 1)), 0;
    default:
      Raise(Notice::kRefusedCall, "a futex operation that requeues with priority inheritance");
      return -ENOSYS;
  }
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(futex, Serve),
    SOFTRVT_CALL(sched_yield, [](Call& call) { return Idle(call.name), 0L; }),
};

}  // namespace

std::span<const Handler> FutexCalls() { return kCalls; }

}  // namespace softrvt::replay
