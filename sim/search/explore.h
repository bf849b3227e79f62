// Tries every way to disturb a few packets of a scenario. Each may be dropped, duplicated, held
// until the next packet, or held until the next timeout. Packets sent in recovery count too.
#pragma once

#include <functional>

#include "sim/run/simulate.h"

namespace softrvt::sim {

struct ExploreOptions {
  unsigned faults = 1;
  unsigned jobs = 1;
  rvt::Mutant mutant = rvt::Mutant::kNone;
  std::function<void(uint64_t done, uint64_t total)> on_progress;  // from one thread at a time
};

// It covers the schedules up to the first that failed, whatever the number of jobs.
struct ExploreResult {
  std::vector<uint64_t> schedules;  // by their number of faults
  uint64_t all_succeeded = 0;       // schedules in which every request did
  std::optional<Scenario> failing;

  uint64_t total() const;
};

ExploreResult Explore(const Scenario& scenario, const ExploreOptions& options);

}  // namespace softrvt::sim
