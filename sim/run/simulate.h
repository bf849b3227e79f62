// Runs a scenario in virtual time, against the model. The same scenario always runs the same way.
#pragma once

#include "rvt/engine.h"
#include "sim/model/violation.h"
#include "sim/scenario/scenario.h"

namespace softrvt::sim {

// Sees a run, for a trace or a search, and cannot change it.
class Watcher : public net::NetworkListener {
 public:
  // Before the engine's first use. It is destroyed when the run ends.
  virtual void OnHost(const HostSpec&, rvt::Engine&) {}
  virtual void OnTime(rvt::Time) {}
  virtual void OnFailure(net::HostIndex, const net::Failure&, bool /*ends*/) {}
};

struct Outcome {
  std::optional<Violation> violation;

  uint64_t requests = 0;  // on send queues; the sum of the next four, if nothing broke
  uint64_t succeeded = 0;
  uint64_t failed = 0;
  uint64_t flushed = 0;
  uint64_t abandoned = 0;  // with a QP that was reset, destroyed or never connected
  uint64_t received = 0;

  uint64_t bytes = 0;     // of the requests that succeeded
  rvt::Duration time{0};  // until the last completion
  uint64_t packets = 0;
  uint64_t retransmissions = 0;
  uint64_t faults = 0;  // packets that the plan or the network disturbed
  std::array<uint64_t, rvt::kMarks> marks{};
  std::vector<std::string> unfired_rules;

  bool all_succeeded() const { return succeeded == requests; }
};

// `scenario` has no flaw.
Outcome Simulate(const Scenario& scenario, rvt::Mutant mutant = rvt::Mutant::kNone,
                 Watcher* watcher = nullptr);

}  // namespace softrvt::sim
