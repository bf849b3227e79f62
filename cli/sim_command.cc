#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <memory>

#include "cli/simulation/options.h"
#include "cli/simulation/progress_bar.h"
#include "cli/subcommands.h"
#include "net/fault/units.h"
#include "sim/report/recording.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"

namespace softrvt::cli {
namespace {

struct Request {
  SimulationOptions options;
  std::optional<net::Range> seeds;
  std::optional<net::Range> shard;  // I of N
  std::string trace;
  std::string pcap;
  bool keep_going = false;
  bool list = false;
  bool list_mutants = false;
  bool print = false;
};

int List() {
  for (const sim::NamedScenario& scenario : sim::BuiltInScenarios()) {
    std::printf("%-12s%s\n", scenario.name.c_str(), scenario.description.c_str());
  }
  return 0;
}

int ListMutants() {
  for (const rvt::MutantInfo& mutant : rvt::AllMutants()) std::puts(mutant.name);
  return 0;
}

std::unique_ptr<trace::FileSink> OpenOutput(const std::string& path) {
  if (path.empty()) return nullptr;
  auto file = std::make_unique<trace::FileSink>(path);
  if (!file->error().empty()) throw Failure(kExitUsage, file->error());
  return file;
}

int RunOne(const Request& request, const sim::Scenario& scenario) {
  const auto trace = OpenOutput(request.trace);
  const auto pcap = OpenOutput(request.pcap);
  const sim::Outcome outcome =
      sim::SimulateAndRecord(scenario, request.options.mutant(), trace.get(), pcap.get());
  int status = 0;
  for (trace::FileSink* file : {trace.get(), pcap.get()}) {
    if (file && !file->Close()) status = Fail(kExitUsage, file->error());
  }
  trace::JsonObject json;
  sim::AddToJson(outcome, json.Number("seed", scenario.seed));
  const int verdict = request.options.Conclude(sim::Describe(outcome), json,
                                               outcome.violation ? &scenario : nullptr);
  return verdict != 0 ? verdict : status;
}

// Otherwise a crash after an hour's sweep would leave nothing to replay.
void NameTheSeedAndDie(int signal_number) {
  if (const std::optional<uint64_t> seed = sim::SeedInProgress()) {
    constexpr std::string_view kPrefix = "\nsoftrvt: crashed with --seed ";
    char line[64];
    char* end = std::to_chars(line + kPrefix.copy(line, kPrefix.size()), std::end(line), *seed).ptr;
    *end++ = '\n';
    std::ignore = write(STDERR_FILENO, line, end - line);
  }
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

sim::SweepResult Search(const Request& request, const sim::NamedScenario& named) {
  for (const int signal_number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}) {
    std::signal(signal_number, NameTheSeedAndDie);
  }
  const net::Range shard = request.shard.value_or(net::Range{1, 1});
  ProgressBar bar;
  return sim::Sweep(named.for_seed, {.first = request.seeds->first,
                                     .last = request.seeds->last,
                                     .shard = shard.first - 1,
                                     .shards = shard.last,
                                     .jobs = request.options.jobs(),
                                     .keep_going = request.keep_going,
                                     .mutant = request.options.mutant(),
                                     .on_progress = [&](uint64_t done, uint64_t total) {
                                       bar.Update(done, total);
                                     }});
}

int RunMany(const Request& request, const sim::NamedScenario& named) {
  const sim::SweepResult result = Search(request, named);
  std::optional<sim::Scenario> failing;
  if (!result.failures.empty()) failing = named.for_seed(result.failures.begin()->first);
  trace::JsonObject json;
  sim::AddToJson(result, json);
  return request.options.Conclude(sim::Describe(result), json, failing ? &*failing : nullptr);
}

int Run(const Request& request) {
  if (request.list) return List();
  if (request.list_mutants) return ListMutants();
  if (request.seeds && (request.options.seed() || request.print || !request.trace.empty() ||
                        !request.pcap.empty())) {
    return Fail(kExitUsage,
                "--seed, --print, --trace and --pcap are for one seed, not for --seeds");
  }
  if (!request.seeds && (request.shard || request.keep_going)) {
    return Fail(kExitUsage, "--shard and --keep-going need --seeds");
  }
  if (!request.trace.empty() && request.trace == request.pcap) {
    return Fail(kExitUsage, "--trace and --pcap name the same file");
  }
  const sim::NamedScenario named = request.options.Open();
  if (request.seeds) return RunMany(request, named);
  const sim::Scenario scenario =
      named.for_seed(request.options.seed().value_or(named.default_seed));
  if (!request.print) return RunOne(request, scenario);
  std::fputs(sim::FormatScenario(scenario).c_str(), stdout);
  return 0;
}

}  // namespace

void AddSimCommand(Command program) {
  auto request = std::make_shared<Request>();
  Command sim = program.Subcommand("sim", "Simulate a scenario in virtual time, and check it");
  request->options.Declare(sim, Times::kAtMostOnce);
  sim.Option("--seeds", "A..B", "Run each seed from A to B", [request](const std::string& value) {
    request->seeds = net::ParseRange(value);
    return request->seeds ? "" : std::string("expected ") + net::kRangeSyntax;
  });
  sim.Option("--shard", "I/N", "Run only the I-th of N parts of --seeds",
             [request](const std::string& value) {
               request->shard = net::ParseRange(value, "/");
               const bool good = request->shard && request->shard->first > 0;
               return good ? "" : "expected a part such as 2/8, counted from 1";
             });
  sim.Flag("--keep-going", "List every seed that fails, not only the first", &request->keep_going);
  sim.Option("--trace", "FILE", "Write every event, for 'softrvt trace'", Store(&request->trace));
  sim.Option("--pcap", "FILE", "Write every packet, for Wireshark", Store(&request->pcap));
  sim.Flag("--print", "Print the scenario as TOML, and do not run it", &request->print);
  sim.Flag("--list", "List the built-in scenarios", &request->list);
  sim.Flag("--list-mutants", "List the bugs that --mutant can plant", &request->list_mutants);
  sim.Footer(
      "The default scenario is 'random'. The exit status is 0 if all invariants held, 1 if one\n"
      "broke, and 2 for bad input.\n\n"
      "Examples:\n"
      "  softrvt sim --seeds 1..10000\n"
      "  softrvt sim tid-write --fault 'drop 2nd tid-write-data' --trace run.jsonl");
  sim.Action([request] { return Run(*request); });
}

}  // namespace softrvt::cli
