// What goes wrong with the packets that one sender sends, in a simulation or a live run.
#pragma once

#include <vector>

#include "net/fault/failure.h"
#include "net/fault/rule.h"

namespace softrvt::net {

// What happens to one packet.
struct Fault {
  Action action = Action::kPass;
  rvt::Duration duration{0};  // of a hold or a cut, or until the copy leaves
  uint32_t bit = 0;           // that corruption flips: 8 x the byte's offset + its place
  int rule = -1;              // the index in FaultPlan::rules of the rule that caused it
};

struct FaultPlan {
  uint64_t seed = 0;
  uint64_t direction = 0;  // tells apart the senders that share a seed

  // Probabilities for each packet.
  double loss = 0;
  double duplicate = 0;
  double reorder = 0;
  double corrupt = 0;
  double burst = 0;  // that it is the first of up to `burst_packets` lost in a row
  double stale = 0;  // that a copy follows, up to `stale_delay` later
  uint32_t burst_packets = 8;
  rvt::Duration stale_delay = std::chrono::milliseconds(10);
  rvt::Time heal = rvt::kNever;  // from then on the probabilities are 0

  rvt::Duration delay{0};  // for every packet, farewells included, since it changes no order
  rvt::Duration reorder_limit = std::chrono::microseconds(500);  // if no next packet comes

  std::vector<Rule> rules;        // the first that hits a packet decides, ahead of chance
  std::vector<Failure> failures;  // for the driver: an Injector deals only with packets

  bool has_chance() const { return loss + duplicate + reorder + corrupt + burst + stale > 0; }
  bool empty() const { return !has_chance() && delay.count() == 0 && rules.empty(); }
  friend bool operator==(const FaultPlan&, const FaultPlan&) = default;
};

}  // namespace softrvt::net
