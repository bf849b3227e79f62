// Clocks and sleeps. A process counts as having used the processor for as long as it has lived.
#include "replay/guest/calls/clock.h"

#include <sys/resource.h>
#include <sys/times.h>

#include <algorithm>

#include "replay/guest/call.h"

namespace softrvt::replay {
namespace {

constexpr Nanos kClockTick = 10 * kMillisecond;

bool IsClock(clockid_t clock) { return clock <= CLOCK_TAI; }  // negative ones are CPU clocks

long Sleep(Call& call, clockid_t clock, bool absolute, const timespec* time, timespec* rest) {
  if (!time) return -EFAULT;
  if (!IsClock(clock) || !IsValid(*time)) return -EINVAL;
  const Nanos deadline = DeadlineOf(time, absolute, clock);
  if (deadline <= job->now) return Idle(call.name), 0;
  const long result = Await(call, {.events = 0, .deadline = deadline}, [] { return kNotYet; });
  if (result == -EINTR && rest && !absolute) *rest = ToTimespec(TimeUntil(deadline));
  return result == kTimedOut ? 0 : result;
}

long Nanosleep(Call& call) {
  return Sleep(call, CLOCK_MONOTONIC, false, call.Pointer<timespec>(0), call.Pointer<timespec>(1));
}

long ClockNanosleep(Call& call) {
  return Sleep(call, call.Int(0), call.Int(1) & TIMER_ABSTIME, call.Pointer<timespec>(2),
               call.Pointer<timespec>(3));
}

long ResourceUsage(Call& call) {
  if (const long error = call.PassOn()) return error;
  const Nanos used = call.Int(0) == RUSAGE_CHILDREN ? 0 : ReadClock() - OwnProcess().start;
  *call.Pointer<rusage>(1) = {.ru_utime = ToTimeval(used)};
  return 0;
}

long Times(Call& call) {
  const Nanos now = ReadClock();
  if (tms* times = call.Pointer<tms>(0)) *times = {(now - OwnProcess().start) / kClockTick};
  return (kUptimeAtStart + now) / kClockTick;
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(clock_gettime,
                 [](Call& call) { return GetClock(call.Int(0), call.Pointer<timespec>(1)); }),
    SOFTRVT_CALL(gettimeofday,
                 [](Call& call) {
                   return GetTimeOfDay(call.Pointer<timeval>(0), call.Pointer<struct timezone>(1));
                 }),
    SOFTRVT_CALL(time, [](Call& call) { return GetSeconds(call.Pointer<time_t>(0)); }),
    SOFTRVT_CALL(nanosleep, Nanosleep),
    SOFTRVT_CALL(clock_nanosleep, ClockNanosleep),
    SOFTRVT_CALL(getrusage, ResourceUsage),
    SOFTRVT_CALL(times, Times),
};

}  // namespace

Nanos OriginOf(clockid_t clock) {
  if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID) {
    return -OwnProcess().start;
  }
  const bool wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE ||
                    clock == CLOCK_REALTIME_ALARM || clock == CLOCK_TAI;
  return wall ? job->wall_clock_at_start : kUptimeAtStart;
}

Nanos DeadlineOf(const timespec* time, bool absolute, clockid_t clock) {
  const Nanos value = time ? ToNanos(*time) : kNever;
  if (!absolute || value == kNever) return After(*job, value);
  return After(*job, std::max<Nanos>(value - (OriginOf(clock) + job->now), 0));
}

long GetClock(clockid_t clock, timespec* time) {
  if (!IsClock(clock)) return -EINVAL;
  if (!time) return -EFAULT;
  *time = ToTimespec(OriginOf(clock) + ReadClock());
  return 0;
}

long GetTimeOfDay(timeval* time, struct timezone* zone) {
  if (time) *time = ToTimeval(job->wall_clock_at_start + ReadClock());
  if (zone) *zone = {};
  return 0;
}

long GetSeconds(time_t* seconds) {
  const time_t now = (job->wall_clock_at_start + ReadClock()) / kSecond;
  if (seconds) *seconds = now;
  return now;
}

std::span<const Handler> ClockCalls() { return kCalls; }

}  // namespace softrvt::replay
