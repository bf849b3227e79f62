#include "rvt/core/receive_queue.h"

namespace softrvt::rvt {

Status ReceiveQueue::Check(const ReceiveRequest& request) const {
  if (request.sges.size() > max_sge_) {
    return environment_.events.Refuse(qpn_, "a receive has %zu SGEs, and max_recv_sge is %u",
                                      request.sges.size(), max_sge_);
  }
  if (size() >= max_wr_) {
    environment_.events.Report({.qpn = qpn_, .wr_id = request.wr_id},
                               "the receive queue is full: max_recv_wr is %u", max_wr_);
    return Status::kFull;
  }
  return Status::kOk;
}

void ReceiveQueue::Post(const ReceiveRequest& request, WorkId id) {
  Receive& receive = receives_.Reuse();
  receive.wr_id = request.wr_id;
  receive.id = id;
  receive.sges.assign(request.sges.begin(), request.sges.end());
  environment_.events.Emit(Topic::kWork, [&](Observer& o) {
    o.OnPosted({qpn_, id, request.wr_id, Operation::kReceive, request.sges});
  });
}

bool ReceiveQueue::Take(Receive& receive) {
  if (receives_.empty()) return false;
  std::swap(receive, receives_.front());  // the slot gets a used SGE buffer in return
  receives_.Recycle();
  return true;
}

Status ReceiveQueue::Resize(uint32_t max_wr) {
  if (max_wr < size()) {
    return environment_.events.Refuse(qpn_, "%zu receives are posted, so max_wr cannot become %u",
                                      size(), max_wr);
  }
  max_wr_ = max_wr;
  return Status::kOk;
}

void ReceiveQueue::Discard() {
  for (; !receives_.empty(); receives_.Recycle()) {
    environment_.events.Emit(Topic::kWork,
                             [&](Observer& o) { o.OnDiscarded(qpn_, receives_.front().id); });
  }
}

bool Srq::Take(Receive& receive) {
  if (!ReceiveQueue::Take(receive)) return false;
  if (size() < limit_) {
    limit_ = 0;
    environment_.host.OnAsyncEvent(AsyncEvent::kSrqLimitReached, owner_);
  }
  return true;
}

Status Srq::Arm(uint32_t limit) {
  if (limit > max_wr_) {
    return environment_.events.Refuse(qpn_, "an SRQ limit of %u is above max_wr, %u", limit,
                                      max_wr_);
  }
  limit_ = limit;
  return Status::kOk;
}

}  // namespace softrvt::rvt
