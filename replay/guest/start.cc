// Joins a new program to its job. The library is linked with -z initfirst, so this runs before any
// other constructor, libc's and a sanitizer's included.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "replay/guest/call.h"
#include "replay/guest/calls/exec.h"
#include "replay/guest/text.h"
#include "replay/guest/tricks.h"

namespace softrvt::replay {
namespace {

constexpr int kExitCannotJoin = 125;

[[noreturn]] void GiveUp(std::string_view program, std::string_view why) {
  std::array<char, 300> line;
  Text(line) << "softrvt: " << program << " cannot run under --virtual: " << why << "\n";
  Kernel(SYS_write, STDERR_FILENO, line.data(), std::string_view(line.data()).size());
  for (;;) Kernel(SYS_exit_group, kExitCannotJoin);
}

Job* MapJob(const char* path) {
  const long fd = Kernel(SYS_open, path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return nullptr;
  const long address = Kernel(SYS_mmap, 0, sizeof(Job), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  Kernel(SYS_close, fd);
  return address < 0 ? nullptr : reinterpret_cast<Job*>(address);
}

// After an exec of ours, the process still has the token. Otherwise an uncontrolled program has
// started it, and it asks the supervisor for a place.
void TakeToken() {
  const auto pid = static_cast<pid_t>(Kernel(SYS_getpid));
  const int holder = job->holder;
  if (holder != kNobody) {
    Process& process = job->processes[job->threads[holder].process];
    if (process.pid == pid && !process.uncontrolled) return;
  }
  const timespec pause = {.tv_nsec = kMillisecond};
  for (pid_t none = 0; !job->newcomer.compare_exchange_strong(none, pid); none = 0) {
    Kernel(SYS_nanosleep, &pause);
  }
  while (job->newcomer == pid && Kernel(SYS_kill, job->supervisor, 0) != -ESRCH) {
    Kernel(SYS_nanosleep, &pause);
  }
  for (Thread& thread : job->threads.all()) {
    if (thread.used && thread.tid == pid) return AwaitTurn(thread);
  }
  GiveUp("a program", "its job has ended, or has too many processes");
}

void UseAuxiliaryVector(char** environment) {
  while (*environment) ++environment;
  for (auto* entry = reinterpret_cast<Elf64_auxv_t*>(environment + 1); entry->a_type != AT_NULL;
       ++entry) {
    void* const value = reinterpret_cast<void*>(entry->a_un.a_val);
    if (entry->a_type == AT_RANDOM) FillRandomly(value, 16);
    if (entry->a_type == AT_SYSINFO_EHDR && !RedirectVdso(static_cast<Elf64_Ehdr*>(value))) {
      Raise(Notice::kRealClock, "the vDSO");
    }
  }
}

[[gnu::constructor]] void Start(int count, char** arguments, char** environment) {
  const char* const path = FindVariable(environment, kJobVariable);
  if (!path) return RelaunchIfAsked({arguments, static_cast<size_t>(count)}, environment);
  const char* const program = count > 0 ? arguments[0] : "a program";
  if (RUNNING_ON_VALGRIND) GiveUp(program, "valgrind makes its system calls for it");
  job = MapJob(path);
  if (!job) GiveUp(program, "its job has ended, or is another user's");

  const uint64_t all = ~uint64_t{0};
  uint64_t mask = 0;
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
  TakeToken();
  FinishExec();
  UseAuxiliaryVector(environment);
  InstallDispatcher();
  InstallCycleCounter();
  InstallSpinProbe();
  if (job->debuggable) Kernel(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (CatchSystemCalls(true) != 0) {
    GiveUp(program, "the kernel refuses syscall user dispatch, which came with Linux 5.11");
  }
  CallSupervisor();  // --pause-at 0s stops here
  SetSignalMask(mask & ~kReservedMask);
}

}  // namespace
}  // namespace softrvt::replay
