#include "cli/simulation/options.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "bazel/absl_strings.h"
#include "cli/launch/environment.h"
#include "net/fault/random.h"
#include "net/fault/units.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"
#include "sim/search/shrink.h"
#include "trace/sink.h"

namespace softrvt::cli {
namespace {

constexpr uint64_t kReportVersion = 1;

// The options of `softrvt run` that mean the same in a simulation.
constexpr std::string_view kSharedOptions[] = {"--loss", "--dup", "--reorder", "--corrupt",
                                               "--recovery"};

// Made from the contents, so that it replaces no file but its like.
std::string FileNameFor(const std::string& text) {
  uint64_t hash = 0;
  for (const char c : text) hash = net::Random(hash ^ static_cast<uint8_t>(c)).Next();
  return absl::StrFormat("failure-%08x.toml", static_cast<uint32_t>(hash));
}

// The hosts of `random` vary with the seed, so a rule may name one that is not there.
void AddRules(const net::FaultPlan& added, sim::Scenario& scenario) {
  const auto exists = [&](const std::string& host) {
    return host.empty() || scenario.FindHost(host);
  };
  for (const net::Rule& rule : added.rules) {
    if (exists(rule.host)) scenario.faults.rules.push_back(rule);
  }
  for (const net::Failure& failure : added.failures) {
    if (exists(failure.host) && exists(failure.other_host)) {
      scenario.faults.failures.push_back(failure);
    }
  }
}

std::string FormatAsOpened(const std::string& name) {
  std::string error;
  const std::optional<sim::NamedScenario> named = sim::OpenScenario(name, error);
  return named ? sim::FormatScenario(named->for_seed(named->default_seed)) : "";
}

}  // namespace

void SimulationOptions::Declare(Command command, Times scenario_times) {
  command.Positional("SCENARIO", "A built-in scenario's name, or a TOML file", Store(&scenario_),
                     scenario_times);
  command.Option("--seed", "N", "The seed (default: the scenario's, or 1)",
                 [this](const std::string& value) {
                   seed_ = net::ParseCount(value);
                   return seed_ ? "" : std::string("expected ") + net::kCountSyntax;
                 });
  for (const topology::Setting& setting : topology::AllSettings()) {
    if (std::ranges::count(kSharedOptions, setting.option) == 0) continue;
    command.Option(setting.option, setting.value_name, setting.help,
                   [this, &setting](const std::string& value) {
                     shared_settings_.emplace_back(&setting, value);
                     topology::Settings trial;
                     return setting.apply(value, trial);
                   });
  }
  const auto take_rule = [this](const std::string& value) {
    std::string error;
    net::ParseFault(value, net::RuleScope::kSimulator, added_faults_, error);
    return error;
  };
  command.Option("--fault", "RULE",
                 "Add an aimed fault, such as 'drop 2nd ack' or 'port down at 1ms for 5ms'",
                 take_rule, Times::kAny);
  command.Option("--mutant", "NAME", "Plant this bug in the engine",
                 [this](const std::string& value) { return TakeMutant(value); });
  command.Option("-j,--jobs", "N", "Search on N threads (default: one for each core)",
                 StoreNumber(&jobs_, 1, 1024));
  command.Option("--save", "FILE", "Where to save a shrunk failure (default: failure-HASH.toml)",
                 Store(&save_));
  command.Flag("--no-shrink", "Save a failing scenario as it is", &no_shrink_);
  command.Flag("--json", "Print the result as one JSON object", &json_);
}

std::string SimulationOptions::TakeMutant(const std::string& name) {
  for (const rvt::MutantInfo& info : rvt::AllMutants()) {
    if (info.name == name) mutant_ = &info;
  }
  return mutant_ ? "" : "expected a name that 'softrvt sim --list-mutants' prints";
}

sim::NamedScenario SimulationOptions::Open() const {
  std::string error;
  std::optional<sim::NamedScenario> named = sim::OpenScenario(scenario_, error);
  if (!named) throw Failure(kExitUsage, error);
  sim::Scenario first = named->for_seed(seed_.value_or(named->default_seed));
  first.faults = added_faults_;
  if (const auto flaw = sim::FindFlaw(first)) {
    throw Failure(kExitUsage, "--fault: expected " + flaw->expected);
  }
  named->for_seed = [this, plain = named->for_seed](uint64_t seed) {
    sim::Scenario scenario = plain(seed);
    topology::Settings settings{.faults = std::move(scenario.faults)};
    for (const auto& [setting, value] : shared_settings_) setting->apply(value, settings);
    scenario.faults = std::move(settings.faults);
    scenario.recovery = settings.recovery.value_or(scenario.recovery);
    AddRules(added_faults_, scenario);
    return scenario;
  };
  return *named;
}

unsigned SimulationOptions::jobs() const {
  if (jobs_ != 0) return jobs_;
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// Returns the file's name. If it cannot be written, stderr gets the scenario, which is not lost.
std::string SimulationOptions::Save(const std::string& text) const {
  const std::string path = save_.empty() ? FileNameFor(text) : save_;
  trace::FileSink file(path);
  file.Append(text, "");
  if (!file.Close()) Say(file.error() + ". It would have held:\n" + text);
  return path;
}

int SimulationOptions::Conclude(std::string text, const trace::JsonObject& members,
                                const sim::Scenario* failing) const {
  trace::JsonObject json = members;
  json.Number("version", kReportVersion)
      .Text("scenario", scenario_)
      .Json("passed", failing ? "false" : "true");
  if (failing) {
    if (!json_) std::fputs(std::exchange(text, "").c_str(), stdout);  // shrinking takes a moment
    std::fflush(stdout);
    sim::Scenario kept = no_shrink_ ? *failing : sim::Shrink(*failing, mutant());
    const sim::Violation violation = sim::Simulate(kept, mutant()).violation.value();
    kept.description = violation.text;
    const std::string saved = sim::FormatScenario(kept);
    const bool is_the_file = save_.empty() && saved == FormatAsOpened(scenario_);  // a replay
    const std::string path = is_the_file ? scenario_ : Save(saved);
    std::string replay = "softrvt sim " + ShellQuote(path);
    if (mutant_) replay += std::string(" --mutant ") + mutant_->name;
    if (!is_the_file && !no_shrink_) {
      text += "Shrunk to " + sim::DescribeSize(kept) + ". " + sim::Describe(violation);
    }
    text += "To replay it:\n  " + replay + "\n";
    json.Text("saved", path).Text("replay", replay);
  }
  std::fputs(json_ ? (json.ToString() + "\n").c_str() : text.c_str(), stdout);
  if (std::fflush(stdout) != 0) return Fail(kExitUsage, "cannot write the result");
  return failing ? kExitFailure : 0;
}

}  // namespace softrvt::cli
