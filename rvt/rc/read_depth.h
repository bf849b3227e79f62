#pragma once

#include "rvt/core/qp.h"
#include "rvt/rc/ack_queue.h"

namespace softrvt::rvt {

// Finds a peer with more READs and atomics in flight than max_dest_rd_atomic. A responder that
// answers at once never has two, so now and then this one holds its answers back. It works only
// with Config::send_completion_delay, which also limits the hold.
class ReadDepth {
 public:
  ReadDepth(Qp& qp, AckQueue& queue)
      : qp_(qp), queue_(queue), hold_(qp.env.clock, [&qp] { qp.Wake(); }) {}

  // The newest entry of the queue is this request's.
  void OnRequest(const Header& header) {
    if (qp_.env.config.send_completion_delay > Duration(0)) Count(header);
  }
  bool holding() const { return hold_.running(); }
  void Stop() { hold_.Stop(); }

 private:
  [[gnu::cold]] void Count(const Header& header);

  Qp& qp_;
  AckQueue& queue_;
  Timer hold_;
  Time next_hold_;
  uint32_t holds_ = 0;
  bool reported_ = false;
  std::optional<uint64_t> next_piece_;  // where the last READ would go on, if it is part of more
};

}  // namespace softrvt::rvt
