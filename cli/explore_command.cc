#include <memory>

#include "cli/simulation/options.h"
#include "cli/simulation/progress_bar.h"
#include "cli/subcommands.h"
#include "sim/report/report.h"

namespace softrvt::cli {
namespace {

struct Request {
  SimulationOptions options;
  uint64_t faults = 2;
};

sim::ExploreResult Search(const Request& request) {
  const SimulationOptions& options = request.options;
  const sim::NamedScenario named = options.Open();
  ProgressBar bar;
  return sim::Explore(
      named.for_seed(options.seed().value_or(named.default_seed)),
      {.faults = static_cast<unsigned>(request.faults),
       .jobs = options.jobs(),
       .mutant = options.mutant(),
       .on_progress = [&](uint64_t done, uint64_t total) { bar.Update(done, total); }});
}

int Explore(const Request& request) {
  const sim::ExploreResult result = Search(request);
  trace::JsonObject json;
  sim::AddToJson(result, json);
  return request.options.Conclude(sim::Describe(result), json,
                                  result.failing ? &*result.failing : nullptr);
}

}  // namespace

void AddExploreCommand(Command program) {
  auto request = std::make_shared<Request>();
  Command explore = program.Subcommand(
      "explore", "Try every way to drop, duplicate or delay a few packets of a small scenario");
  explore.Option("--faults", "K", "Disturb up to K packets (default: 2)",
                 StoreNumber(&request->faults, 0, 16));
  request->options.Declare(explore, Times::kOnce);
  explore.Footer("Example:\n  softrvt explore tid-write --faults 3");
  explore.Action([request] { return Explore(*request); });
}

}  // namespace softrvt::cli
