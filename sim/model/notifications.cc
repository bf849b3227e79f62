#include "sim/model/notifications.h"

#include <algorithm>
#include <string>
#include <utility>

namespace softrvt::sim {

// Asking for solicited events does not narrow a request for any.
void Notifications::ArmCq(rvt::Notify when) { armed_ = std::max(armed_, when); }

void Notifications::OnPolled(const rvt::Completion& completion) {
  const bool solicited = completion.solicited || completion.status != rvt::WcStatus::kSuccess;
  if (armed_ < (solicited ? rvt::Notify::kSolicited : rvt::Notify::kAny)) return;
  armed_ = rvt::Notify::kNone;
  ++due_;
}

void Notifications::OnCqEmpty() {
  if (raised_ == due_) return;
  ledger_.Violate(Invariant::kNotification, "a CQ raised " + std::to_string(raised_) +
                                                " events, not " + std::to_string(due_));
}

void Notifications::ArmSrq(ReceiveQueue& srq, uint32_t limit) {
  srq.limit = limit;
  srq.ended_when_armed = srq.ended;
}

// A receive leaves the SRQ before it ends, so its level is known only to within one for each QP.
void Notifications::OnSrqLimit(ReceiveQueue& srq) {
  const uint32_t limit = std::exchange(srq.limit, 0);
  if (limit != 0 && srq.posted < srq.ended + srq.qps + limit) return;
  ledger_.Violate(Invariant::kNotification, limit == 0 ? "an SRQ that is not armed raised an event"
                                                       : "an SRQ raised its event above the limit");
}

void Notifications::OnReceiveCompleted(ReceiveQueue& queue) {
  ++queue.ended;
  const bool taken_since_armed = queue.ended > queue.ended_when_armed + queue.qps;
  if (!taken_since_armed || queue.posted >= queue.ended + queue.limit) return;
  ledger_.Violate(Invariant::kNotification, "an SRQ fell below its limit, and raised no event");
}

}  // namespace softrvt::sim
