#include "sim/report/report.h"

#include "bazel/absl_strings.h"

namespace softrvt::sim {
namespace {

using std::to_string;

std::string Counted(uint64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// To four figures, in the largest unit that leaves a whole part. Units go up by 1000.
std::string Scaled(double value, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 1000 && unit + 1 != units.end(); ++unit) value /= 1000;
  return absl::StrFormat("%.4g %s", value, *unit);
}

std::string Rounded(rvt::Duration duration) {
  return Scaled(duration.count(), {"ns", "us", "ms", "s"});
}

std::string Share(uint64_t part, uint64_t whole) {
  const uint64_t permille = whole == 0 ? 0 : part * 1000 / whole;
  return absl::StrFormat("%d (%d.%d%%)", part, permille / 10, permille % 10);
}

std::string Row(const std::string& label, const std::string& value) {
  return absl::StrFormat("  %-28s%s\n", label, value);
}

uint64_t Goodput(const Outcome& outcome) {
  if (outcome.time.count() == 0) return 0;
  return static_cast<__uint128_t>(outcome.bytes) * 8'000'000'000 / outcome.time.count();
}

uint64_t Resyncs(const Outcome& outcome) { return outcome.marks[rvt::Raw(rvt::Mark::kTidResync)]; }

std::string DescribeUnfired(const std::vector<std::string>& rules) {
  std::string text;
  for (const std::string& rule : rules) text += "The rule '" + rule + "' never fired.\n";
  return text;
}

template <typename Items>
std::string JsonArray(const Items& items) {
  return "[" + absl::StrJoin(items, ",") + "]";
}

std::string RulesToJson(const std::vector<std::string>& rules) {
  std::vector<std::string> items;  // a rule holds nothing that needs an escape
  for (const std::string& rule : rules) items.push_back('"' + rule + '"');
  return JsonArray(items);
}

trace::JsonObject MarksToJson(const std::array<uint64_t, rvt::kMarks>& counts) {
  trace::JsonObject json;
  for (int i = 0; i < rvt::kMarks; ++i) json.Number(Name(static_cast<rvt::Mark>(i)), counts[i]);
  return json;
}

}  // namespace

std::string Describe(const Violation& violation) {
  return std::string("The invariant ") + Name(violation.invariant) + " broke at " +
         Rounded(violation.time.time_since_epoch()) + ": " + violation.text + "\n";
}

std::string Describe(const Outcome& outcome) {
  std::string completions =
      to_string(outcome.succeeded) + " of " + Counted(outcome.requests, "request") + " succeeded";
  if (outcome.failed > 0) completions += ", " + to_string(outcome.failed) + " failed";
  if (outcome.flushed > 0) completions += ", " + to_string(outcome.flushed) + " flushed";
  if (outcome.abandoned > 0) completions += ", " + to_string(outcome.abandoned) + " abandoned";
  return Row("completions", completions + "; " + Counted(outcome.received, "receive")) +
         Row("virtual time", Rounded(outcome.time)) +
         Row("goodput", Scaled(Goodput(outcome), {"bit/s", "kbit/s", "Mbit/s", "Gbit/s"})) +
         Row("packets", to_string(outcome.packets)) + Row("faults", to_string(outcome.faults)) +
         Row("retransmissions", to_string(outcome.retransmissions)) +
         Row("RESYNCs", to_string(Resyncs(outcome))) + DescribeUnfired(outcome.unfired_rules) +
         (outcome.violation ? Describe(*outcome.violation) : "All invariants held.\n");
}

std::string Describe(const SweepResult& result) {
  std::string text = Row("seeds", to_string(result.seeds)) +
                     Row("every request succeeded in", Share(result.all_succeeded, result.seeds)) +
                     Row("requests", to_string(result.requests)) +
                     Row("packets", to_string(result.packets));
  if (result.failures.empty()) {
    text += "Seeds that reached each path:\n";
    for (int i = 0; i < rvt::kMarks; ++i) {
      const uint64_t seeds = result.seeds_reaching[i];
      text += Row(Name(static_cast<rvt::Mark>(i)), seeds == 0 ? "never" : to_string(seeds));
    }
    return text + DescribeUnfired(result.unfired_rules) + "All invariants held.\n";
  }
  for (const auto& [seed, violation] : result.failures) {
    text += "Seed " + to_string(seed) + ": " + Describe(violation);
  }
  return text;
}

std::string Describe(const ExploreResult& result) {
  std::string text = Row("schedules", to_string(result.total()));
  for (size_t faults = 0; faults < result.schedules.size(); ++faults) {
    text += Row("  with " + Counted(faults, "fault"), to_string(result.schedules[faults]));
  }
  text += Row("every request succeeded in", Share(result.all_succeeded, result.total()));
  return text + (result.failing ? "A schedule broke an invariant.\n" : "All invariants held.\n");
}

std::string DescribeSize(const Scenario& scenario) {
  uint64_t requests = 0;
  for (const WorkSpec& work : scenario.work) requests += work.count;
  return Counted(requests, "request") + " and " +
         Counted(scenario.faults.rules.size() + scenario.faults.failures.size() +
                     scenario.partitions.size(),
                 "fault");
}

void AddToJson(const Violation& violation, trace::JsonObject& json) {
  json.Text("invariant", Name(violation.invariant))
      .Number("time_ns", violation.time.time_since_epoch().count())
      .Text("text", violation.text);
}

void AddToJson(const Outcome& outcome, trace::JsonObject& json) {
  trace::JsonObject completions;
  completions.Number("succeeded", outcome.succeeded)
      .Number("failed", outcome.failed)
      .Number("flushed", outcome.flushed)
      .Number("abandoned", outcome.abandoned)
      .Number("received", outcome.received);
  json.Number("requests", outcome.requests)
      .Object("completions", completions)
      .Number("virtual_time_ns", outcome.time.count())
      .Number("bytes", outcome.bytes)
      .Number("goodput_bits_per_second", Goodput(outcome))
      .Number("packets_sent", outcome.packets)
      .Number("faults", outcome.faults)
      .Number("retransmits", outcome.retransmissions)
      .Number("tid_resyncs", Resyncs(outcome))
      .Object("paths", MarksToJson(outcome.marks))
      .Json("unfired_rules", RulesToJson(outcome.unfired_rules));
  if (!outcome.violation) return;
  trace::JsonObject violation;
  AddToJson(*outcome.violation, violation);
  json.Object("violation", violation);
}

void AddToJson(const SweepResult& result, trace::JsonObject& json) {
  std::vector<std::string> failures;
  for (const auto& [seed, violation] : result.failures) {
    trace::JsonObject failure;
    AddToJson(violation, failure.Number("seed", seed));
    failures.push_back(failure.ToString());
  }
  json.Number("seeds", result.seeds)
      .Number("all_succeeded", result.all_succeeded)
      .Number("requests", result.requests)
      .Number("packets_sent", result.packets)
      .Object("paths", MarksToJson(result.seeds_reaching))
      .Json("unfired_rules", RulesToJson(result.unfired_rules))
      .Json("failures", JsonArray(failures));
}

void AddToJson(const ExploreResult& result, trace::JsonObject& json) {
  json.Number("schedules", result.total())
      .Json("schedules_by_faults", JsonArray(result.schedules))
      .Number("all_succeeded", result.all_succeeded);
}

}  // namespace softrvt::sim
