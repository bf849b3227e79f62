// Alarms, POSIX timers and timerfds. The supervisor rings them. A timerfd is an eventfd, which is
// read and polled alike, and to which its own process adds the expirations.
#include "replay/guest/calls/timer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/timerfd.h>

#include <utility>

#include "replay/guest/call.h"

namespace softrvt::replay {
namespace {

using enum Timer::Kind;

Timer* Find(Timer::Kind kind, int id) {
  for (Timer& timer : job->timers.all()) {
    if (timer.kind == kind && timer.process == Self().process && timer.id == id) return &timer;
  }
  return nullptr;
}

Timer* Create(Timer::Kind kind, int id, clockid_t clock, int signal) {
  Timer* timer = job->timers.Add([](const Timer& each) { return each.kind == kFree; });
  if (!timer) return Raise(Notice::kTableFull, "timers"), nullptr;
  *timer = {.kind = kind, .process = Self().process, .id = id, .clock = clock, .signal = signal};
  return timer;
}

void Drop(Timer& timer) {
  timer = {};
  FindNextTimer(*job);
}

itimerspec SettingOf(const Timer& timer) {
  const Nanos rest = timer.due == kNever ? 0 : std::max(TimeUntil(timer.due), kMicrosecond);
  return {ToTimespec(timer.period), ToTimespec(rest)};
}

long Set(Timer* timer, bool absolute, const itimerspec* setting, itimerspec* old) {
  if (!setting) return -EFAULT;
  if (!timer || !IsValid(setting->it_value) || !IsValid(setting->it_interval)) return -EINVAL;
  const bool armed = ToNanos(setting->it_value) != 0;
  const Nanos due = armed ? DeadlineOf(&setting->it_value, absolute, timer->clock) : kNever;
  const Nanos period = ToNanos(setting->it_interval);
  if (old) *old = SettingOf(*timer);
  timer->due = due;
  timer->period = period;
  timer->unread = 0;
  FindNextTimer(*job);
  return 0;
}

long Get(const Timer* timer, itimerspec* setting) {
  if (!timer) return -EINVAL;
  if (!setting) return -EFAULT;
  *setting = SettingOf(*timer);
  return 0;
}

Timer* IntervalTimer(int which) {
  constexpr int kSignalOf[] = {SIGALRM, SIGVTALRM, SIGPROF};
  if (which < ITIMER_REAL || which > ITIMER_PROF) return nullptr;
  Timer* timer = Find(kInterval, which);
  return timer ? timer : Create(kInterval, which, CLOCK_MONOTONIC, kSignalOf[which]);
}

void Store(const itimerspec& setting, itimerval* out) {
  if (out) *out = {ToTimeval(ToNanos(setting.it_interval)), ToTimeval(ToNanos(setting.it_value))};
}

long Alarm(Call& call) {
  const itimerspec setting = {.it_value = {.tv_sec = static_cast<unsigned>(call.Int(0))}};
  itimerspec old = {};
  Set(IntervalTimer(ITIMER_REAL), false, &setting, &old);
  const Nanos rest = ToNanos(old.it_value);
  return rest == 0 ? 0 : std::max<Nanos>((rest + kSecond / 2) / kSecond, 1);
}

long SetIntervalTimer(Call& call) {
  itimerspec setting = {}, old = {};
  if (const itimerval* given = call.Pointer<itimerval>(1)) {
    setting = {ToTimespec(given->it_interval), ToTimespec(given->it_value)};
  }
  const long result = Set(IntervalTimer(call.Int(0)), false, &setting, &old);
  if (result == 0) Store(old, call.Pointer<itimerval>(2));
  return result;
}

long GetIntervalTimer(Call& call) {
  itimerspec setting = {};
  const long result = Get(IntervalTimer(call.Int(0)), &setting);
  if (result == 0) Store(setting, call.Pointer<itimerval>(1));
  return result;
}

// The kernel's own timer checks the arguments and gives the number, and is never armed.
long CreatePosixTimer(Call& call) {
  if (const long error = call.PassOn()) return error;
  const int id = *call.Pointer<int>(2);
  Timer* timer = Create(kPosix, id, call.Int(0), SIGALRM);
  if (!timer) return Kernel(SYS_timer_delete, id), -EAGAIN;
  timer->value = id;
  if (const sigevent* event = call.Pointer<sigevent>(1)) {
    timer->signal = event->sigev_notify == SIGEV_NONE ? 0 : event->sigev_signo;
    timer->value = reinterpret_cast<uintptr_t>(event->sigev_value.sival_ptr);
    if (event->sigev_notify == SIGEV_THREAD_ID) timer->tid = event->_sigev_un._tid;
  }
  return 0;
}

long SetPosixTimer(Call& call) {
  return Set(Find(kPosix, call.Int(0)), call.Int(1) & TIMER_ABSTIME, call.Pointer<itimerspec>(2),
             call.Pointer<itimerspec>(3));
}

long DeletePosixTimer(Call& call) {
  if (Timer* timer = Find(kPosix, call.Int(0))) Drop(*timer);
  return call.PassOn();
}

long CreateDescriptor(Call& call) {
  const long fd = Kernel(SYS_eventfd2, 0, call.Int(1));  // the flags have the same values
  if (fd < 0 || Create(kDescriptor, static_cast<int>(fd), call.Int(0), 0)) return fd;
  return Kernel(SYS_close, fd), -ENOMEM;
}

long SetDescriptor(Call& call) {
  Timer* timer = Find(kDescriptor, call.Int(0));
  if (!timer) Raise(Notice::kRefusedCall, "timerfd_settime on a duplicated or inherited timerfd");
  const long result = Set(timer, call.Int(1) & TFD_TIMER_ABSTIME, call.Pointer<itimerspec>(2),
                          call.Pointer<itimerspec>(3));
  pollfd expired = {call.Int(0), POLLIN};
  uint64_t count = 0;
  if (result == 0 && Kernel(SYS_poll, &expired, 1, 0) == 1) {
    Kernel(SYS_read, expired.fd, &count, sizeof count);
  }
  return result;
}

template <Timer::Kind kKind>
long GetSetting(Call& call) {
  return Get(Find(kKind, call.Int(0)), call.Pointer<itimerspec>(1));
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(alarm, Alarm),
    SOFTRVT_CALL(setitimer, SetIntervalTimer),
    SOFTRVT_CALL(getitimer, GetIntervalTimer),
    SOFTRVT_CALL(timer_create, CreatePosixTimer),
    SOFTRVT_CALL(timer_settime, SetPosixTimer),
    SOFTRVT_CALL(timer_gettime, GetSetting<kPosix>),
    SOFTRVT_CALL(timer_delete, DeletePosixTimer),
    SOFTRVT_CALL(timerfd_create, CreateDescriptor),
    SOFTRVT_CALL(timerfd_settime, SetDescriptor),
    SOFTRVT_CALL(timerfd_gettime, GetSetting<kDescriptor>),
};

}  // namespace

void UpdateTimerDescriptors() {
  for (Timer& timer : job->timers.all()) {
    if (timer.unread == 0 || timer.process != Self().process) continue;
    const uint64_t count = std::exchange(timer.unread, 0);
    Kernel(SYS_write, timer.id, &count, sizeof count);
  }
}

void DropTimerDescriptors(unsigned first, unsigned last) {
  for (Timer& timer : job->timers.all()) {
    const auto fd = static_cast<unsigned>(timer.id);
    if (timer.kind == kDescriptor && timer.process == Self().process && fd >= first && fd <= last) {
      Drop(timer);
    }
  }
}

void DropTimersAfterExec() {
  for (Timer& timer : job->timers.all()) {
    if (timer.process != Self().process) continue;
    const bool closed = timer.kind == kDescriptor && Kernel(SYS_fcntl, timer.id, F_GETFD) < 0;
    if (timer.kind == kPosix || closed) Drop(timer);
  }
}

std::span<const Handler> TimerCalls() { return kCalls; }

}  // namespace softrvt::replay
