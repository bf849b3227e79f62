#include "replay/launcher/timers.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "replay/job/schedule.h"

namespace softrvt::replay {
namespace {

void Signal(Process& process, const Timer& timer) {
  siginfo_t info = {};
  info.si_signo = timer.signal;
  info.si_code = SI_TIMER;
  info.si_timerid = timer.id;
  info.si_ptr = reinterpret_cast<void*>(timer.value);
  process.doomed |= timer.signal == SIGKILL;
  if (timer.tid != 0) {
    syscall(SYS_rt_tgsigqueueinfo, process.pid, timer.tid, timer.signal, &info);
  } else {
    syscall(SYS_rt_sigqueueinfo, process.pid, timer.signal, &info);
  }
}

}  // namespace

void RingTimers(Job& job) {
  constexpr uint64_t kFutilityOfATick = 256;
  for (Timer& timer : job.timers.all()) {
    if (timer.due > job.now) continue;
    const Nanos late = job.now - timer.due;
    if (timer.kind == Timer::Kind::kDescriptor) {
      timer.unread += 1 + (timer.period != 0 ? late / timer.period : 0);
    } else if (timer.signal != 0) {
      Signal(job.processes[timer.process], timer);
    }
    timer.due = timer.period != 0 ? After(job, timer.period - late % timer.period) : kNever;
    job.futility += kFutilityOfATick;
    Stir(job, kSignals | kDescriptors, timer.process);
  }
  FindNextTimer(job);
}

}  // namespace softrvt::replay
