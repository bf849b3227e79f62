#include "replay/guest/calls/stop.h"

#include <sys/wait.h>

namespace softrvt::replay {

bool IsTarget(const Process& process, pid_t target) {
  if (target > 0) return process.pid == target;
  if (target == -1) return &process != &OwnProcess();
  return Kernel(SYS_getpgid, process.pid) == (target == 0 ? Kernel(SYS_getpgid, 0) : -target);
}

void SetStopped(Process& process, bool stopped) {
  if (process.stopped == stopped) return;
  process.stopped = stopped;
  if (process.doomed || process.parent == kNobody) return;
  process.stop_unreported = true;
  const Process& parent = job->processes[process.parent];
  if (!parent.ignores_child_stops) Kernel(SYS_kill, parent.pid, SIGCHLD);
  Stir(*job, kSignals);
}

std::optional<siginfo_t> TakeStopReport(pid_t target, int options) {
  for (Process& child : job->processes.all()) {
    if (!child.used || !child.stop_unreported || child.parent != Self().process ||
        !(options & (child.stopped ? WSTOPPED : WCONTINUED)) || !IsTarget(child, target)) {
      continue;
    }
    child.stop_unreported = options & WNOWAIT;
    siginfo_t report = {};
    report.si_signo = SIGCHLD;
    report.si_code = child.stopped ? CLD_STOPPED : CLD_CONTINUED;
    report.si_status = child.stopped ? SIGSTOP : SIGCONT;
    report.si_pid = child.pid;
    report.si_uid = static_cast<uid_t>(Kernel(SYS_getuid));
    return report;
  }
  return std::nullopt;
}

}  // namespace softrvt::replay
