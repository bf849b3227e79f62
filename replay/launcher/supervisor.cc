#include "replay/launcher/supervisor.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "replay/job/schedule.h"
#include "replay/launcher/members.h"
#include "replay/launcher/report.h"
#include "replay/launcher/timers.h"
#include "replay/launcher/watchdog.h"
#include "topology/run_log.h"

namespace softrvt::replay {
namespace {

using namespace std::chrono_literals;
using Clock = Watchdog::Clock;

// Long enough for the server in `sh -c 'server & client'`.
constexpr Nanos kPatienceWithDescendants = 2 * kSecond;

// We share a processor with a thread that may be spinning. Since Linux 6.12 a short time slice lets
// us in at once; older kernels ignore the request.
void AskForPromptWakeUps() {
  struct {
    uint32_t size = sizeof *this, policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice = 100 * kMicrosecond, deadline = 0, period = 0;
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  prctl(PR_SET_TIMERSLACK, kMicrosecond);
}

class Supervisor {
 public:
  Supervisor(Job& job, const Options& options, const Surroundings& outside, pid_t program)
      : job_(job), options_(options), outside_(outside), program_(program) {
    members_.WatchNewProcesses();
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, nullptr, &blocked);
    signals_ = signalfd(-1, &blocked, SFD_NONBLOCK | SFD_CLOEXEC);
  }

  int Run() {
    std::optional<int> status;
    while (!status) {
      AwaitToken();
      status = TakeTurn();
    }
    members_.KillAll();
    GiveWarnings();
    return *status;
  }

 private:
  // Returns whether a process has died.
  bool Wait(Clock::duration limit, bool watch_deaths = true) {
    std::vector<pollfd> descriptors = {{outside_.lifeline, POLLIN}, {signals_, POLLIN}};
    if (watch_deaths) members_.AddDescriptors(descriptors);
    const timespec timeout = {limit / 1s, (limit % 1s) / 1ns};
    ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    if (descriptors[0].revents) {
      members_.KillAll();
      _exit(1);
    }
    if (descriptors[1].revents) ReadSignals();
    GiveWarnings();
    return std::any_of(descriptors.begin() + 2, descriptors.end(),
                       [](const pollfd& each) { return each.revents != 0; });
  }

  void ReadSignals() {
    for (signalfd_siginfo info; read(signals_, &info, sizeof info) == sizeof info;) {
      const int signal = static_cast<int>(info.ssi_signo);
      const bool relayed = info.ssi_code == SI_QUEUE && info.ssi_int == kForTheProgram;
      if (!relayed && (signal == kPokeSignal || signal == SIGCHLD)) continue;
      // Any signal ends a pause, or Ctrl-C could not.
      if (std::exchange(paused_, false) && signal == SIGCONT) continue;
      if (relayed && !program_status_) kill(program_, signal);
      signalled_ = job_.attention = true;
    }
  }

  void GiveWarnings() {
    for (const Notice& notice : job_.notices) {
      if (notice.raised && !std::exchange(told_[notice.kind], true)) {
        options_.warnings->Give(notice.kind, Describe(notice));
      }
    }
  }

  void AwaitToken() {
    bool death = false;
    for (int holder = 0; (holder = job_.holder) != kNobody;) {
      Thread& thread = job_.threads[holder];
      const bool dead = death && members_.IsDead(thread.process);
      if (dead && job_.holder.compare_exchange_strong(holder, kNobody)) return;
      const Clock::duration pause = watchdog_.Look(thread);
      if (thread.execing && Abandon(thread)) return;
      if (watchdog_.quiet_time() > 10s && !job_.debuggable) WarnOfSilence(thread);
      const bool input_is_due = waits_for_input_ && Clock::now() - last_turn_ > 50ms;
      if (death || job_.newcomer != 0 || input_is_due) job_.attention = true;
      death |= Wait(pause, /*watch_deaths=*/!death);
      waits_for_input_ |= job_.notices[Notice::kOutsideInput].raised;
    }
  }

  // A program that cannot load the guest library has taken the token with it.
  bool Abandon(Thread& holder) {
    Process& process = job_.processes[holder.process];
    if (watchdog_.quiet_time() < (process.uncontrolled ? 200ms : 20s)) return false;
    if (!process.uncontrolled) {
      options_.warnings->Give(Notice::kStaticProgram,
                              Describe(process) +
                                  " has started a program that does not load --virtual's library, "
                                  "and runs in real time. This run may not repeat.");
    }
    process.uncontrolled = true;
    job_.holder = kNobody;
    const int index = holder.process;
    for (Thread& thread : job_.threads.all()) {
      if (thread.used && thread.process == index) RemoveThread(job_, thread);
      if (thread.vfork_child == index) thread.vfork_child = kNobody;
    }
    signalled_ = true;
    return true;
  }

  void WarnOfSilence(const Thread& holder) {
    const long call = job_.kernel_call;
    options_.warnings->Give(
        kTopicQuiet,
        Describe(job_.processes[holder.process]) +
            (call >= 0 ? absl::StrFormat(" has been in system call %d for 10 s", call)
                       : " has gone 10 s without a system call that --virtual schedules") +
            ". Nothing else of the job runs meanwhile, so if it waits for another thread or for "
            "the device, it hangs.");
  }

  void Hand(int thread) {
    ++job_.activity;
    job_.holder = thread;
    job_.threads[thread].turn = 1;
    syscall(SYS_futex, &job_.threads[thread].turn, FUTEX_WAKE, 1);
  }

  void Reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      topology::LogIfKilled(pid, status);
      if (pid != program_) continue;
      program_status_ = status;
      end_ = job_.now + kPatienceWithDescendants;
    }
  }

  template <typename Predicate>
  bool AnyProcess(Predicate predicate) {
    return std::ranges::any_of(job_.processes.all(),
                               [&](const Process& each) { return each.used && predicate(each); });
  }

  // Returns the job's wait status if it is over. Otherwise some thread has the token.
  std::optional<int> TakeTurn() {
    for (;; last_turn_ = Clock::now()) {
      job_.attention = false;
      members_.Settle();
      Reap();
      if (const pid_t newcomer = job_.newcomer) {
        members_.Admit(newcomer);
        job_.newcomer = 0;
      }
      if (program_status_ && !AnyProcess([](const Process&) { return true; }))
        return program_status_;
      if (job_.now >= end_) return EndStragglers();
      if (job_.now >= options_.timeout && !program_status_) {
        return Condemn(kExitTimeout, "--timeout: the job is still running after " +
                                         Seconds(job_.now) + " of virtual time.");
      }
      if (job_.now >= pause_at_) Pause();
      if (job_.now >= job_.next_timer) {
        RingTimers(job_);
        continue;
      }
      if (std::exchange(signalled_, false)) Stir(job_, kSignals);
      if (waits_for_input_ && Clock::now() - last_turn_ > 50ms) Stir(job_, kDescriptors);
      job_.limit = std::min({end_, program_status_ ? kNever : options_.timeout, pause_at_,
                             options_.update(job_.now), Pace()});
      if (const int next = Pick(job_); next != kNobody) {
        last_turn_ = Clock::now();
        return Hand(next), std::nullopt;
      }
      if (job_.attention || job_.now >= std::min(job_.limit, job_.next_timer)) continue;
      if (const std::optional<int> status = OnNothingToRun()) return status;
    }
  }

  // While an uncontrolled program runs, virtual time goes no faster than real time.
  Nanos Pace() {
    if (!AnyProcess([](const Process& each) { return each.uncontrolled; })) return kNever;
    if (job_.now >= paced_until_) {
      Wait(1ms);
      Stir(job_, kSignals);
      NoteProgress(job_);
      paced_until_ = job_.now + kMillisecond;
    }
    return paced_until_;
  }

  std::optional<int> OnNothingToRun() {
    const bool awaits_input = std::ranges::any_of(
        job_.threads.all(), [](const Thread& each) { return each.used && each.outside; });
    if (paced_until_ > job_.now && job_.limit == paced_until_) {
      job_.now = paced_until_;
      return std::nullopt;
    }
    if (program_status_) return EndStragglers();
    // Before the verdict, the kernel gets a moment to finish anything that it has put off.
    if (awaits_input || std::exchange(doubted_at_, job_.last_progress) != job_.last_progress) {
      if (awaits_input && job_.program_threads > 1) {
        options_.warnings->Give(kTopicInput,
                                "every thread of the job waits, and only input from "
                                "outside can wake one.");
      }
      Wait(awaits_input ? 10ms : 50ms);
      Stir(job_, kDescriptors);
      return std::nullopt;
    }
    if (pause_at_ != kNever) Pause();  // its time will never come
    return Condemn(kExitDeadlock,
                   IsFutile(job_)
                       ? "deadlock after " + Seconds(job_.last_progress) +
                             " of virtual time: since then the job has only polled, timed out or "
                             "retried."
                       : "deadlock after " + Seconds(job_.now) +
                             " of virtual time: every thread waits, no packet is in flight and no "
                             "timer runs.");
  }

  // Each process flushes its standard output, and says what its QPs wait for.
  std::string HearLastWords(int process) {
    job_.ending = true;
    job_.last_words = {};
    const std::span threads = job_.threads.all();
    const auto speaker = std::ranges::find_if(
        threads, [&](const Thread& each) { return each.used && each.process == process; });
    if (speaker == threads.end()) return "runs beyond the control of --virtual";
    Hand(job_.threads.IndexOf(*speaker));
    for (const auto deadline = Clock::now() + 2s;
         job_.holder != kNobody && Clock::now() < deadline;) {
      Wait(10ms, /*watch_deaths=*/false);
    }
    return job_.last_words.data();
  }

  int Condemn(int exit_status, std::string verdict) {
    for (const Process& process : job_.processes.all()) {
      if (!process.used) continue;
      verdict += DescribeWaits(job_, process, HearLastWords(job_.processes.IndexOf(process)));
    }
    Say(verdict);
    return W_EXITCODE(exit_status, 0);
  }

  int EndStragglers() {
    std::string names;
    for (const Process& process : job_.processes.all()) {
      if (!process.used) continue;
      HearLastWords(job_.processes.IndexOf(process));
      names += (names.empty() ? "" : ", ") + Describe(process);
    }
    Say("the program has ended, so the processes that it left running are killed: " + names);
    return *program_status_;
  }

  void Pause() {
    pause_at_ = kNever;
    std::string text = "paused at " + Seconds(job_.now) + " of virtual time. To debug a process:";
    for (const Process& process : job_.processes.all()) {
      if (!process.used) continue;
      const pid_t pid = members_.PidForUser(job_.processes.IndexOf(process));
      // The files are the same in the job's mount namespace, which only root's gdb could enter.
      text += absl::StrFormat("\n  gdb -iex 'set sysroot /' -x %s -p %d  # %s", options_.gdb_script,
                              pid, Describe(process));
    }
    Say(text + absl::StrFormat("\nTo let the job go on:\n  kill -CONT %d", outside_.launcher));
    for (paused_ = true; paused_;) Wait(1s, /*watch_deaths=*/false);
  }

  Job& job_;
  const Options& options_;
  const Surroundings& outside_;
  const pid_t program_;
  Members members_{job_, outside_.proc};
  Watchdog watchdog_{job_};
  int signals_ = -1;

  std::optional<int> program_status_;
  Nanos end_ = kNever;  // of our patience with what the program has left running
  Nanos pause_at_ = options_.pause_at;
  Nanos paced_until_ = 0;
  Nanos doubted_at_ = -1;
  Clock::time_point last_turn_;
  bool paused_ = false;
  bool signalled_ = false;
  bool waits_for_input_ = false;
  std::array<bool, Notice::kKinds> told_ = {};
};

}  // namespace

int Supervise(Job& job, const Options& options, const Surroundings& outside, pid_t program) {
  AskForPromptWakeUps();
  rlimit descriptors = {};  // there is a pidfd for each process
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  return Supervisor(job, options, outside, program).Run();
}

}  // namespace softrvt::replay
