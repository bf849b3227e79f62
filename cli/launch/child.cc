#include "cli/launch/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "cli/launch/error.h"
#include "topology/run_log.h"

namespace softrvt::cli {
namespace {

// Long enough for the server in `sh -c 'server & client'`. A daemon must not hold us for ever.
constexpr std::chrono::seconds kPatienceWithDescendants{2};
constexpr int kStopRequests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

// Reaps every child that has ended. Returns whether any is left.
bool Reap(pid_t program = 0, std::optional<Ending>* ending = nullptr) {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
    topology::LogIfKilled(pid, status);
    if (pid != program) continue;
    *ending = WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)}
                                  : Ending{WEXITSTATUS(status)};
  }
  return pid == 0;
}

}  // namespace

void Execute(const ProgramLine& line) {
  std::vector<char*> argv;
  for (const std::string& word : line) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  const int error = errno;
  _exit(Fail(error == ENOENT ? kExitNotFound : kExitCannotExecute,
             "cannot run " + line[0] + ": " + std::strerror(error)));
}

Supervisor::Supervisor() {
  sigfillset(&watched_);
  // Job control must stop the launcher too, or the shell would not notice.
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&watched_, number);
  sigprocmask(SIG_BLOCK, &watched_, &original_mask_);
  original_child_handler_ = signal(SIGCHLD, SIG_DFL);  // if ignored, statuses would be lost
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Ending Supervisor::Run(const std::function<void()>& start, const std::function<void()>& tick) {
  const pid_t launcher = getpid();
  const pid_t program = fork();
  if (program < 0) ThrowErrno("cannot start the program");
  if (program == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on by hand
    if (getppid() != launcher) _exit(kExitLauncherFailed);
    signal(SIGCHLD, original_child_handler_);
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
    start();
  }
  std::optional<Ending> ending;
  while (!ending) {
    if (const int number = AwaitSignal()) kill(program, number);
    Reap(program, &ending);
    tick();
  }
  AwaitDescendants();
  return *ending;
}

// Returns a signal that was meant for the program and has not reached it, or 0.
int Supervisor::AwaitSignal() {
  constexpr timespec kTick = {.tv_nsec = 100'000'000};
  siginfo_t info{};
  const int number = sigtimedwait(&watched_, &info, &kTick);
  if (number < 0 || number == SIGCHLD) return 0;
  interrupted_ |= std::ranges::count(kStopRequests, number) > 0;
  // A terminal signals the whole process group, except that only the leader hears a hang-up.
  const bool from_terminal = info.si_code == SI_KERNEL && number != SIGALRM;
  if (from_terminal) return number == SIGHUP && getsid(0) == getpid() ? number : 0;
  return info.si_pid == getpid() ? 0 : number;  // our own SIGPIPE
}

void Supervisor::AwaitDescendants() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + kPatienceWithDescendants;
  while ((has_stragglers_ = Reap()) && Clock::now() < deadline) AwaitSignal();
}

bool Supervisor::interrupted() const {
  sigset_t pending;
  sigpending(&pending);
  return interrupted_ || std::ranges::any_of(kStopRequests, [&](int number) {
           return sigismember(&pending, number) == 1;
         });
}

int Supervisor::Mirror(const Ending& ending) {
  if (ending.signal == 0) return ending.status;
  prctl(PR_SET_DUMPABLE, 0);  // our core would overwrite the program's
  signal(ending.signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, ending.signal);
  raise(ending.signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  return ending.status;
}

}  // namespace softrvt::cli
