#include "cli/run/runner.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/launch/error.h"
#include "cli/launch/executable.h"
#include "cli/launch/namespaces.h"
#include "cli/launch/outputs.h"

namespace softrvt::cli {
namespace {

// Otherwise each run of a sweep is a job of its own, with its own clock.
bool JoinsVirtualJob(const topology::Settings& settings) {
  return settings.virtual_time && !StartsVirtualJob(settings);
}

void Redirect(int fd, const fs::path& path, int flags) {
  const int opened = open(path.c_str(), flags, 0600);
  if (opened < 0 || dup2(opened, fd) < 0) ThrowErrno("cannot open " + path.string());
  if (opened != fd) close(opened);
}

// A child must not unwind into its parent's frames, whose destructors remove files.
[[noreturn]] void ExitWith(const std::function<int()>& work) {
  try {
    _exit(work());
  } catch (const Failure& failure) {
    _exit(Fail(failure.status, failure.what()));
  } catch (const std::exception& error) {
    _exit(Fail(kExitLauncherFailed, error.what()));
  }
}

}  // namespace

bool StartsVirtualJob(const topology::Settings& settings) {
  return settings.virtual_time && std::getenv(replay::kJobVariable) == nullptr;
}

void Runner::StartVirtualJob(const Request& request, const topology::Settings& settings,
                             JobMembership& job, int slot) const {
  ExitWith([&]() -> int {
    replay::Options options = {
        .seed = settings.seed.value_or(0),
        .slot = slot,
        .private_network = Isolate(CLONE_NEWIPC).empty(),
        .program_is_unreachable = !WhyUnreachable(request.program[0]).empty(),
        .guest_library = ListableLibraryDirectory() / kReplayName,
        .gdb_script = ShellQuote(LibraryDirectory() / kGdbScriptName),
        .warnings = &warnings_};
    options.update = [&job](replay::Nanos now) {
      return job.UpdateBy([now] { return rvt::Time(rvt::Duration(now)); })
          .time_since_epoch()
          .count();
    };
    if (request.timeout) options.timeout = request.timeout->count();
    if (request.pause_at) options.pause_at = request.pause_at->count();
    Export(LoaderVariables());
    job.Enter(settings);  // the device's GIDs are the new network's addresses
    replay::RunJob(options, [&] { Execute(request.program); });
  });
}

Ending Runner::Run(const Request& request, const topology::Settings& settings, int slot) {
  JobMembership job(settings, request.options.given(), JoinsVirtualJob(settings));
  return Supervise(request, settings, job, HasOutputs(settings) || StartsVirtualJob(settings),
                   slot);
}

Ending Runner::RunOrBecome(const Request& request, const topology::Settings& settings) {
  const topology::Settings& given = request.options.given();
  const bool collects = HasOutputs(settings.output_directory.empty() ? settings : given);
  JobMembership job(settings, given, /*may_join=*/true);
  if (!collects && !job.has_rules()) {
    job.Enter(settings);
    Execute(request.program);
  }
  Supervisor supervisor;
  return Runner(supervisor).Supervise(request, settings, job, collects, /*slot=*/-1);
}

Ending Runner::Supervise(const Request& request, const topology::Settings& settings,
                         JobMembership& job, bool collects, int slot) {
  const auto start = [&] {
    StartsVirtualJob(settings) ? StartVirtualJob(request, settings, job, slot)
                               : Execute(request.program);
  };
  if (!StartsVirtualJob(settings)) job.Enter(settings);
  std::optional<Outputs> outputs;
  if (collects) outputs.emplace(settings);
  Ending ending = supervisor_.Run(start, [&] {
    job.Update();
    if (outputs) outputs->Update();
  });
  if (supervisor_.has_stragglers()) job.Keep();
  if (supervisor_.has_stragglers() && outputs) {
    Say(request.program[0] +
        " has left processes running. What they do from now on is not recorded.");
  }
  job.ReportUnfiredRules();
  if (outputs) ending.status = outputs->Collect(ending.status);
  return ending;
}

topology::Settings WithSeed(topology::Settings settings, uint64_t seed) {
  Export({{kSeedVariable, std::to_string(seed)}});
  settings.seed = seed;
  return settings;
}

topology::Settings WithoutFiles(topology::Settings settings) {
  settings.stats_file = settings.pcap_file = settings.trace_file = settings.check_report_file = "";
  return settings;
}

pid_t StartAside(const std::function<int()>& work, const fs::path& output, const fs::path& errors) {
  const pid_t launcher = getpid();
  const pid_t child = fork();
  if (child < 0) ThrowErrno("cannot start a run");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(kExitLauncherFailed);
  ExitWith([&] {
    std::error_code no_input;
    const bool is_file = fs::is_regular_file("/proc/self/fd/0", no_input);
    Redirect(STDIN_FILENO, is_file ? "/proc/self/fd/0" : "/dev/null", O_RDONLY);
    Redirect(STDOUT_FILENO, output, O_WRONLY | O_CREAT | O_APPEND);
    Redirect(STDERR_FILENO, errors, O_WRONLY | O_CREAT | O_APPEND);
    return work();
  });
}

std::optional<Finished> AwaitAside(const Supervisor& supervisor) {
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  constexpr timespec kTick = {.tv_nsec = 100'000'000};
  while (!supervisor.interrupted()) {
    int status = 0;
    if (const pid_t pid = waitpid(-1, &status, WNOHANG); pid > 0) {
      return Finished{pid, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)};
    }
    sigtimedwait(&child_ended, nullptr, &kTick);
  }
  return std::nullopt;
}

}  // namespace softrvt::cli
