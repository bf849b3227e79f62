// One system call of the program's, and what the files in calls/ share to serve it.
//
// To take charge of another call, write a handler in the file of its family, and add a row to the
// table at the end of that file. A call with no row goes straight to the kernel.
#pragma once

#include <sys/time.h>
#include <ucontext.h>

#include <array>
#include <cerrno>
#include <ctime>
#include <span>

#include "replay/guest/gate.h"
#include "replay/guest/signals.h"
#include "replay/guest/turn.h"

namespace softrvt::replay {

struct Call {
  long number = 0;
  std::array<long, 6> argument = {};
  ucontext_t* context = nullptr;  // the program's registers and signal mask
  const char* name = "";

  template <typename T>
  T* Pointer(int index) const {
    return reinterpret_cast<T*>(argument[index]);
  }
  int Int(int index) const { return static_cast<int>(argument[index]); }
  long PassOn() const {
    return softrvt_gate_call(number, argument[0], argument[1], argument[2], argument[3],
                             argument[4], argument[5]);
  }
};

struct Handler {
  long number;
  const char* name;
  long (*serve)(Call& call);  // returns the result, a negated errno or one of those below
};

#define SOFTRVT_CALL(name, ...) \
  Handler { SYS_##name, #name, __VA_ARGS__ }

inline constexpr long kRestart = -512;       // make the call again, after the signal's handler
inline constexpr long kContextIsSet = -513;  // the handler has set the registers itself
inline constexpr long kNotYet = -514;        // from an attempt: it would block
inline constexpr long kTimedOut = -515;      // from Await

std::span<const Handler> ClockCalls();
std::span<const Handler> FileCalls();
std::span<const Handler> ExecCalls();
std::span<const Handler> FutexCalls();
std::span<const Handler> MachineCalls();
std::span<const Handler> PollCalls();
std::span<const Handler> ProcessCalls();
std::span<const Handler> SignalCalls();
std::span<const Handler> SocketCalls();
std::span<const Handler> TimerCalls();
std::span<const Handler> TransferCalls();

struct Wait {
  uint8_t events = kDescriptors;
  Nanos deadline = kNever;
  int descriptor = -1;
  bool restartable = false;        // after a handler with SA_RESTART
  bool outside = false;            // input from outside the job may end it
  const uint64_t* mask = nullptr;  // the signal mask meanwhile, if not the thread's own
};

// Returns 0, or what the call must return because a signal is pending.
long Interruption(const Call& call, const Wait& wait);
void NoteTimeout(const Wait& wait);
// Shows on this process's timerfds the expirations that they have had.
void UpdateTimerDescriptors();

// A blocking call: makes `attempt`, which must not block, whenever it might succeed.
template <typename Attempt>
long Await(const Call& call, const Wait& wait, Attempt attempt) {
  for (bool waited = false;; waited = true) {
    if (wait.events & kDescriptors) UpdateTimerDescriptors();
    if (const long result = attempt(); result != kNotYet) return result;
    if (const long result = Interruption(call, wait)) return result;
    if (job->now >= wait.deadline) return NoteTimeout(wait), kTimedOut;
    if (!waited) BeginWait(call.name, wait.descriptor);
    Self().outside = wait.outside;
    Park(wait.events | kSignals, wait.deadline);
  }
}

// A call has changed something that another thread may be waiting for.
inline void Publish(uint8_t events) {
  NoteUsefulCall();
  Stir(*job, events);
  SchedulingPoint();
}

// A call that only asks takes no time, unless the thread does nothing else.
void NoteQuery(const Call& call);

inline bool IsValid(const timespec& time) {
  return time.tv_sec >= 0 && time.tv_nsec >= 0 && time.tv_nsec < kSecond;
}
inline Nanos ToNanos(const timespec& time) {
  return time.tv_sec > INT64_MAX / kSecond - 1 ? kNever : time.tv_sec * kSecond + time.tv_nsec;
}
inline timespec ToTimespec(Nanos time) { return {time / kSecond, time % kSecond}; }
inline timespec ToTimespec(const timeval& time) {
  return {time.tv_sec + time.tv_usec / 1'000'000, time.tv_usec % 1'000'000 * kMicrosecond};
}
inline timeval ToTimeval(Nanos time) { return {time / kSecond, time % kSecond / kMicrosecond}; }

// What `clock` showed when the job began.
Nanos OriginOf(clockid_t clock);
// When `time` comes, as a length or as a reading of `clock`. Null is never.
Nanos DeadlineOf(const timespec* time, bool absolute = false, clockid_t clock = CLOCK_MONOTONIC);
inline Nanos TimeUntil(Nanos deadline) { return deadline > job->now ? deadline - job->now : 0; }

void FillRandomly(void* bytes, size_t count);

}  // namespace softrvt::replay
