// Room for data that we ask a peer to send: READ responses and TID WRITE data (RC-96, RC-98).
#pragma once

#include <functional>
#include <utility>

#include "rvt/core/budget.h"

namespace softrvt::rvt {

// The same bytes, of the peer's window and of the device's sink budget.
struct InboundLease {
  Lease window;
  Lease sink;  // none for a probe, or for a peer that has stalled

  explicit operator bool() const { return static_cast<bool>(window); }
};

// Waits for both, the window first, so that one peer has at most a window's worth in the sink
// budget's queue.
class InboundWaiter {
 public:
  InboundWaiter(Window& window, Budget& sink_budget, std::function<void()> wake)
      : window_(window), sink_budget_(sink_budget), waiter_(std::move(wake)) {}

  InboundLease Take(uint32_t bytes);  // empty if it has to wait
  void OnProgress();
  void OnDelivered(const Lease& of_window);
  void Decline();
  void Cancel();

 private:
  Window& window_;
  Budget& sink_budget_;
  Waiter waiter_;
  Lease held_;  // of the window, during the wait for the sink budget
};

}  // namespace softrvt::rvt
