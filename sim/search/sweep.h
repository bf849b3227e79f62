// Runs many seeds. The result does not depend on the number of jobs.
#pragma once

#include <functional>
#include <map>

#include "sim/run/simulate.h"

namespace softrvt::sim {

using ScenarioSource = std::function<Scenario(uint64_t seed)>;

struct SweepOptions {
  uint64_t first = 1;
  uint64_t last = 1;
  uint64_t shard = 0;  // runs every `shards`-th seed, from first + shard
  uint64_t shards = 1;
  unsigned jobs = 1;
  bool keep_going = false;
  rvt::Mutant mutant = rvt::Mutant::kNone;
  std::function<void(uint64_t done, uint64_t total)> on_progress;  // from one thread at a time
};

// Without keep_going, it covers the seeds up to the first that failed.
struct SweepResult {
  uint64_t seeds = 0;
  uint64_t all_succeeded = 0;  // seeds in which every request did
  uint64_t requests = 0;
  uint64_t packets = 0;
  std::array<uint64_t, rvt::kMarks> seeds_reaching{};
  std::vector<std::string> unfired_rules;  // in any seed
  std::map<uint64_t, Violation> failures;
};

SweepResult Sweep(const ScenarioSource& source, const SweepOptions& options);

// The seed that this thread is running for Sweep, for a crash handler to name.
std::optional<uint64_t> SeedInProgress();

}  // namespace softrvt::sim
