#include "sim/search/explore.h"

#include <mutex>
#include <numeric>

#include "sim/search/packet_log.h"
#include "sim/search/parallel.h"

namespace softrvt::sim {
namespace {

struct Branch {
  net::Rule rule;
  size_t packet;
};

// Walks a tree of schedules. A child adds a fault after its parent's last, up to which the two
// runs are the same, so each schedule is met once.
class Walk {
 public:
  Walk(const Scenario& scenario, const ExploreOptions& options)
      : scenario_(scenario), options_(options) {
    result_.schedules.resize(options.faults + 1);
  }

  // Runs the schedule, and returns its children.
  std::vector<Branch> Visit(size_t first_packet) {
    PacketLog log;
    const Outcome outcome = Simulate(scenario_, options_.mutant, &log);
    ++result_.schedules[depth_];
    result_.all_succeeded += outcome.all_succeeded();
    if (outcome.violation) result_.failing = scenario_;
    std::vector<Branch> branches;
    if (outcome.violation || depth_ == options_.faults) return branches;
    for (size_t i = first_packet; i < log.entries().size(); ++i) {
      if (log.entries()[i].fault.action != net::Action::kPass) continue;
      using enum net::Action;
      for (const net::Action action : {kDrop, kDuplicate, kReorder, kHoldUntilTimeout}) {
        branches.push_back(
            {log.Aim({.action = action, .kind = log.entries()[i].tag.kind}, i, scenario_), i});
      }
    }
    return branches;
  }

  void Descend(const Branch& branch) {
    scenario_.faults.rules.push_back(branch.rule);
    ++depth_;
    for (const Branch& child : Visit(branch.packet + 1)) {
      if (!result_.failing) Descend(child);
    }
    --depth_;
    scenario_.faults.rules.pop_back();
  }

  ExploreResult& result() { return result_; }

 private:
  Scenario scenario_;
  const ExploreOptions& options_;
  ExploreResult result_;
  unsigned depth_ = 0;
};

}  // namespace

uint64_t ExploreResult::total() const {
  return std::accumulate(schedules.begin(), schedules.end(), uint64_t{0});
}

ExploreResult Explore(const Scenario& scenario, const ExploreOptions& options) {
  Walk root(scenario, options);
  const std::vector<Branch> branches = root.Visit(0);
  ExploreResult& result = root.result();
  if (branches.empty()) return result;

  std::vector<ExploreResult> parts(branches.size());
  std::mutex mutex;
  uint64_t done = 0;
  RunInOrder(branches.size() - 1, options.jobs, [&](uint64_t index) {
    Walk walk(scenario, options);
    walk.Descend(branches[index]);
    parts[index] = std::move(walk.result());
    const std::lock_guard lock(mutex);
    if (options.on_progress) options.on_progress(++done, branches.size());
    return !parts[index].failing;
  });
  for (const ExploreResult& part : parts) {
    if (result.failing) break;
    for (size_t i = 0; i < part.schedules.size(); ++i) result.schedules[i] += part.schedules[i];
    result.all_succeeded += part.all_succeeded;
    result.failing = part.failing;
  }
  return result;
}

}  // namespace softrvt::sim
