#include <memory>

#include "cli/launch/child.h"
#include "cli/launch/device_options.h"
#include "cli/launch/error.h"
#include "cli/launch/executable.h"
#include "cli/launch/namespaces.h"
#include "cli/launch/outputs.h"
#include "cli/subcommands.h"
#include "net/fault/units.h"

namespace softrvt::cli {
namespace {

struct Request {
  DeviceOptions options;
  std::optional<net::Range> seeds;
  bool isolate = false;
  ProgramLine program;
};

Ending RunOnce(Supervisor& supervisor, const topology::Settings& settings,
               const ProgramLine& program) {
  if (!HasOutputs(settings)) return supervisor.Run(program, [] {});
  Outputs outputs(settings);
  Ending ending = supervisor.Run(program, [&] { outputs.Update(); });
  if (supervisor.has_stragglers()) {
    Say(program[0] + " has left processes running. What they do from now on is not recorded.");
  }
  ending.status = outputs.Collect(ending.status);
  return ending;
}

int RunSeeds(const Request& request, const topology::Settings& settings) {
  const auto [first, last] = *request.seeds;
  Supervisor supervisor;
  for (uint64_t seed = first;; ++seed) {
    const std::string name = std::to_string(seed);
    Export({{kSeedVariable, name}});
    const Ending ending = RunOnce(supervisor, settings, request.program);
    if (supervisor.interrupted()) {
      Say("interrupted at seed " + name);
      return Supervisor::Mirror(ending.status != 0 ? ending : Ending{kExitFailure});
    }
    if (ending.status != 0) {
      std::string replay = std::string("softrvt run") + (request.isolate ? " --isolate" : "") +
                           request.options.shell_words() + " --seed " + name + " --";
      for (const std::string& word : request.program) replay += " " + ShellQuote(word);
      return Fail(ending.status, "seed " + name + " failed with status " +
                                     std::to_string(ending.status) + ". To repeat it:\n  " +
                                     replay);
    }
    if (seed == last) break;
  }
  Say("seeds " + std::to_string(first) + ".." + std::to_string(last) + " passed");
  return 0;
}

int Run(Request& request) {
  if (request.seeds && request.options.given().seed) {
    return Fail(kExitUsage, "--seed and --seeds exclude each other");
  }
  if (const std::string refusal = request.isolate ? Isolate() : ""; !refusal.empty()) {
    return Fail(kExitLauncherFailed,
                "--isolate cannot work: " + refusal + ". Allow them, or leave the option out.");
  }
  topology::Settings settings = request.options.Apply();
  Export(LoaderVariables(settings));
  // Only a warning, since a static wrapper can start a program that does see the device.
  const std::string obstacle = WhyUnreachable(request.program[0]);
  if (!obstacle.empty()) Say(obstacle);

  if (request.seeds) return RunSeeds(request, settings);
  request.options.PickSeed(settings);
  const bool outer_run_collects =
      !settings.output_directory.empty() && !HasOutputs(request.options.given());
  if (!HasOutputs(settings) || outer_run_collects) Execute(request.program);
  Supervisor supervisor;
  return Supervisor::Mirror(RunOnce(supervisor, settings, request.program));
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
  run.Flag("--isolate", "Give the job a network of its own, which nothing outside can reach",
           &request->isolate);
  run.ProgramLine(&request->program);
  run.Footer("Example:\n  softrvt run --loss 1% --seed 7 -- ib_write_bw -s 1048576");
  run.Action([request] { return Run(*request); });
}

}  // namespace softrvt::cli
