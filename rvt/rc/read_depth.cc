#include "rvt/rc/read_depth.h"

#include <algorithm>

namespace softrvt::rvt {
namespace {

// After the first few, holds take at most a twentieth of the time.
constexpr uint32_t kEagerHolds = 32;
constexpr int kHoldsApart = 20;
constexpr Duration kLongestHold = std::chrono::milliseconds(4);  // well inside an ACK timeout

}  // namespace

void ReadDepth::Count(const Header& header) {
  const Config& config = qp_.env.config;
  const uint32_t limit = qp_.attributes.max_dest_rd_atomic;
  if (reported_ || limit >= kMaxRdAtomic) return;

  // Our requester asks for a long READ in pieces (RC-96), where an adapter has one request.
  AckEntry& newest = queue_[queue_.r_head() - 1];
  newest.takes_resource = next_piece_ != header.reth.address;
  next_piece_.reset();
  if (newest.length >= config.sink_budget_bytes / 16) {
    next_piece_ = header.reth.address + newest.length;
  }

  uint32_t unanswered = 0;
  for (AckQueue::Index i = queue_.oldest(); i != queue_.r_head(); ++i) {
    unanswered += queue_[i].takes_resource && !queue_[i].sent;
  }
  const Time now = qp_.env.clock.now();
  if (unanswered > limit) {
    reported_ = true;
    qp_.env.events.Report(
        {ProblemKind::kReadDepthExceeded, qp_.qpn()},
        "the peer has %u READs and atomics in flight, and max_dest_rd_atomic is %u", unanswered,
        limit);
  } else if (unanswered == 1 && !holding() && (holds_ < kEagerHolds || now >= next_hold_)) {
    ++holds_;
    const Duration length = std::min(config.send_completion_delay, kLongestHold);
    next_hold_ = now + kHoldsApart * length;
    hold_.Start(length);
  }
}

}  // namespace softrvt::rvt
