#include "rvt/core/inbound.h"

namespace softrvt::rvt {

InboundLease InboundWaiter::Take(uint32_t bytes) {
  if (held_ && held_.units() < bytes) Cancel();
  if (!held_) held_ = window_.Take(waiter_, bytes);
  if (!held_) return {};
  // A peer that has stalled would only clog the sink budget again (RC-99).
  if (window_.stalled()) {
    waiter_.Cancel();
    return {std::move(held_)};
  }
  Lease sink = sink_budget_.Take(waiter_, bytes);
  if (!sink) return {};
  return {std::move(held_), std::move(sink)};
}

void InboundWaiter::OnProgress() {
  window_.OnProgress();
  sink_budget_.OnProgress();
}

void InboundWaiter::OnDelivered(const Lease& of_window) {
  window_.OnDelivered(of_window.units());
  sink_budget_.OnProgress();
}

void InboundWaiter::Decline() {
  waiter_.Decline();
  if (!waiter_.waiting()) held_ = {};
}

void InboundWaiter::Cancel() {
  waiter_.Cancel();
  held_ = {};
}

}  // namespace softrvt::rvt
