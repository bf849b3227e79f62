// libc's calls that reap a child. They change nothing, but --fail-each learns of crashes here.
#include <sys/resource.h>
#include <sys/wait.h>

#include "provider/shim/interpose.h"
#include "topology/run_log.h"

namespace {

template <typename Wait>
pid_t Reap(int* status, Wait wait) {
  int own = 0;
  if (!status) status = &own;
  const pid_t pid = wait(status);
  if (pid > 0) softrvt::topology::LogIfKilled(pid, *status);
  return pid;
}

}  // namespace

INTERPOSE(pid_t, wait, int* status) { return Reap(status, NEXT(wait)); }
INTERPOSE(pid_t, waitpid, pid_t pid, int* status, int options) {
  return Reap(status, [&](int* into) { return NEXT(waitpid)(pid, into, options); });
}
INTERPOSE(pid_t, wait3, int* status, int options, rusage* usage) {
  return Reap(status, [&](int* into) { return NEXT(wait3)(into, options, usage); });
}
INTERPOSE(pid_t, wait4, pid_t pid, int* status, int options, rusage* usage) {
  return Reap(status, [&](int* into) { return NEXT(wait4)(pid, into, options, usage); });
}
INTERPOSE(int, waitid, idtype_t type, id_t id, siginfo_t* info, int options) {
  const int result = NEXT(waitid)(type, id, info, options);
  if (result == 0 && info && (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)) {
    softrvt::topology::LogIfKilled(info->si_pid, W_EXITCODE(0, info->si_status));
  }
  return result;
}
