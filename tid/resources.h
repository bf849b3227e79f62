// What the QPs of one engine share: hfi1's receive context, with its flows and TID entries.
#pragma once

#include <vector>

#include "rvt/core/budget.h"
#include "tid/config.h"

namespace softrvt::tid {

// A pool of numbered things. The holder of a lease draws as many numbers as it has units.
//
// A write-off frees every number, although its holder may still use it (TID-107). That is safe,
// because a data packet is checked against the flow and the entries of the QP that it names.
class NumberPool final : public rvt::Budget {
 public:
  NumberPool(rvt::Environment& environment, uint32_t count)
      : Budget(environment, count, Scope::kAllPeers) {
    OnWriteOff();
  }

  uint16_t Draw(const rvt::Lease& lease, uint16_t unit) {
    if (lease.written_off()) return unit;
    SOFTRVT_INVARIANT(!free_.empty());
    const uint16_t number = free_.back();
    free_.pop_back();
    return number;
  }
  void PutBack(const rvt::Lease& lease, uint16_t number) {
    if (lease.written_off()) return;
    SOFTRVT_INVARIANT(number < limit() && free_.size() < limit());
    free_.push_back(number);
  }

 private:
  void OnWriteOff() override {
    free_.clear();
    for (uint32_t count = limit(); count > 0;) free_.push_back(--count);
  }

  std::vector<uint16_t> free_;
};

struct Resources {
  Resources(const Config& clamped, rvt::Environment& environment)
      : config(clamped), flows(environment, config.flows), entries(environment, config.entries) {}

  const Config config;
  NumberPool flows;
  NumberPool entries;
  rvt::PerPeer<rvt::Budget> write_turns{kMaxFlows};  // TID-105
};

}  // namespace softrvt::tid
