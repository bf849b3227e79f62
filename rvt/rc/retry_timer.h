#pragma once

#include <functional>

#include "rvt/core/qp.h"
#include "rvt/rc/adaptive_recovery.h"

namespace softrvt::rvt {

// The length of a timeout attribute other than 0 (RC-34).
Duration LengthOfTimeout(const Config& config, uint8_t timeout);

// Waits for an answer: for the QP's ACK timeout, and under adaptive recovery for the probes before
// it. A probe leaves the timeout running (RC-102).
class RetryTimer {
 public:
  RetryTimer(Qp& qp, AdaptiveRecovery& adaptive, std::function<void()> on_timeout,
             std::function<void()> on_probe);

  void OnAnswerDue();  // a packet has left that asks for one
  void Restart();
  void Stop() {
    timeout_.Stop();
    probe_.Stop();
  }

 private:
  void ScheduleProbe();

  Qp& qp_;
  AdaptiveRecovery& adaptive_;
  Timer timeout_;
  Timer probe_;
};

}  // namespace softrvt::rvt
