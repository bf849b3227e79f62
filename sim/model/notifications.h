// Checks that a host's CQ and SRQs raise an event when they are armed for it, and only then.
#pragma once

#include "sim/model/ledger.h"

namespace softrvt::sim {

class Notifications {
 public:
  explicit Notifications(Ledger& ledger) : ledger_(ledger) {}

  void ArmCq(rvt::Notify when);  // while it is empty
  void OnCompletionEvent() { ++raised_; }
  void OnPolled(const rvt::Completion& completion);
  void OnCqEmpty();

  void ArmSrq(ReceiveQueue& srq, uint32_t limit);
  void OnSrqLimit(ReceiveQueue& srq);
  void OnReceiveCompleted(ReceiveQueue& queue);

 private:
  Ledger& ledger_;
  rvt::Notify armed_ = rvt::Notify::kNone;
  uint64_t raised_ = 0;
  uint64_t due_ = 0;
};

}  // namespace softrvt::sim
