#include "sim/search/sweep.h"

#include <algorithm>
#include <mutex>

#include "sim/search/parallel.h"

namespace softrvt::sim {
namespace {

thread_local std::optional<uint64_t> seed_in_progress;

void Add(SweepResult& result, uint64_t seed, Outcome& outcome) {
  if (result.seeds++ == 0) result.unfired_rules = outcome.unfired_rules;
  std::erase_if(result.unfired_rules, [&](const std::string& rule) {
    return std::ranges::count(outcome.unfired_rules, rule) == 0;
  });
  result.all_succeeded += outcome.all_succeeded();
  result.requests += outcome.requests;
  result.packets += outcome.packets;
  for (int mark = 0; mark < rvt::kMarks; ++mark) {
    result.seeds_reaching[mark] += outcome.marks[mark] > 0;
  }
  if (outcome.violation) result.failures.emplace(seed, std::move(*outcome.violation));
}

}  // namespace

std::optional<uint64_t> SeedInProgress() { return seed_in_progress; }

SweepResult Sweep(const ScenarioSource& source, const SweepOptions& options) {
  SweepResult result;
  if (options.shard > options.last - options.first) return result;
  const uint64_t last_index = (options.last - options.first - options.shard) / options.shards;
  const auto seed_at = [&](uint64_t index) {
    return options.first + options.shard + index * options.shards;
  };

  std::mutex mutex;
  std::map<uint64_t, Outcome> early;  // by index: they wait here to be added in order
  RunInOrder(last_index, options.jobs, [&](uint64_t index) {
    seed_in_progress = seed_at(index);
    Outcome outcome = Simulate(source(seed_at(index)), options.mutant);
    seed_in_progress.reset();
    const bool go_on = options.keep_going || !outcome.violation;

    const std::lock_guard lock(mutex);
    early.emplace(index, std::move(outcome));
    while (early.contains(result.seeds) && (options.keep_going || result.failures.empty())) {
      const uint64_t next = result.seeds;
      Add(result, seed_at(next), early.extract(next).mapped());
    }
    if (options.on_progress) options.on_progress(result.seeds, last_index + 1);
    return go_on;
  });
  return result;
}

}  // namespace softrvt::sim
