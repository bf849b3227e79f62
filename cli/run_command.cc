#include <memory>

#include "cli/launch/error.h"
#include "cli/launch/executable.h"
#include "cli/launch/namespaces.h"
#include "cli/launch/outputs.h"
#include "cli/run/fail_each.h"
#include "cli/run/runner.h"
#include "cli/run/sweep.h"
#include "cli/run/verify.h"
#include "cli/subcommands.h"

namespace softrvt::cli {
namespace {

constexpr uint64_t kMostJobs = 64;

// Returns what is wrong with the combination of options, or "".
std::string FindConflict(const Request& request, const topology::Settings& settings) {
  if (request.fail_each) return FindConflictWithFailEach(request, settings);
  if (request.seeds && request.options.given().seed) return "--seed and --seeds exclude each other";
  if (request.jobs > 1 && !request.seeds) return "-j needs --seeds";
  if (request.pause_at && (request.seeds || request.verify)) {
    return "--pause-at excludes --seeds and --verify";
  }
  const char* const option = request.jobs > 1   ? "-j"
                             : request.timeout  ? "--timeout"
                             : request.pause_at ? "--pause-at"
                             : request.verify   ? "--verify"
                                                : nullptr;
  if (option == nullptr || StartsVirtualJob(settings)) return "";
  return std::string(option) +
         (settings.virtual_time ? " belongs on the outermost `run --virtual`" : " needs --virtual");
}

Parser StoreDuration(std::optional<rvt::Duration>* target) {
  return [target](const std::string& value) {
    *target = net::ParseDuration(value);
    return *target ? "" : std::string("expected ") + net::kDurationSyntax;
  };
}

int Run(Request& request) {
  if (request.isolate && std::getenv(replay::kJobVariable)) {
    return Fail(
        kExitUsage,
        "--isolate cannot work inside `run --virtual`, whose job has a network of its own already");
  }
  if (const std::string refusal = request.isolate ? Isolate() : ""; !refusal.empty()) {
    return Fail(kExitLauncherFailed,
                "--isolate cannot work: " + refusal + ". Allow them, or leave the option out.");
  }
  if (request.fail_each) Export({{"SOFTRVT_CHECK", "1"}});
  topology::Settings settings = request.options.Apply();
  if (const std::string conflict = FindConflict(request, settings); !conflict.empty()) {
    return Fail(kExitUsage, conflict);
  }
  Export(LoaderVariables());
  // Only a warning, since a static wrapper can start a program that does see the device.
  const std::string obstacle = WhyUnreachable(request.program[0]);
  if (!obstacle.empty()) Say(obstacle);

  if (!request.seeds) request.options.PickSeed(settings);
  if (!request.seeds && !request.fail_each && !StartsVirtualJob(settings)) {
    return Supervisor::Mirror(Runner::RunOrBecome(request, settings));
  }
  Supervisor supervisor;
  Runner runner(supervisor);
  if (request.fail_each) return FailEach(runner, request, settings);
  if (request.seeds) return Sweep(runner, request, settings);
  return Supervisor::Mirror(request.verify ? Verify(runner, request, settings)
                                           : runner.Run(request, settings));
}

}  // namespace

void AddRunCommand(Command program) {
  auto request = std::make_shared<Request>();
  Command run = program.Subcommand("run", "Run a program, and its children, on the device");
  request->options.Declare(run);
  run.Option("--seeds", "A..B", "Run once with each seed, until a run fails",
             [request](const std::string& value) {
               request->seeds = net::ParseRange(value);
               return request->seeds ? "" : std::string("expected ") + net::kRangeSyntax;
             });
  run.Option("-j,--jobs", "N", "Run so many seeds at a time; needs --virtual",
             StoreNumber(&request->jobs, 1, kMostJobs));
  run.Option("--timeout", "TIME",
             "End a run that takes longer than this; needs --virtual or --fail-each",
             StoreDuration(&request->timeout));
  run.Option("--pause-at", "TIME", "Stop the job at this virtual time, for a debugger",
             StoreDuration(&request->pause_at));
  run.Flag("--verify", "Run a --virtual job twice, and show the first difference",
           &request->verify);
  run.Flag("--fail-each", "Run once for each set-up and posting call, with that call failing",
           &request->fail_each);
  run.Flag("--isolate", "Give the job a network of its own, which nothing outside can reach",
           &request->isolate);
  run.ProgramLine(&request->program);
  run.Footer("Example:\n  softrvt run --loss 1% --seed 7 -- ib_write_bw -s 1048576");
  run.Action([request] { return Run(*request); });
}

}  // namespace softrvt::cli
