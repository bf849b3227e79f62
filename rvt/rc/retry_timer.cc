#include "rvt/rc/retry_timer.h"

#include <algorithm>
#include <utility>

namespace softrvt::rvt {

Duration LengthOfTimeout(const Config& config, uint8_t timeout) {
  return std::max(AckTimeoutOf(timeout), config.min_ack_timeout);
}

RetryTimer::RetryTimer(Qp& qp, AdaptiveRecovery& adaptive, std::function<void()> on_timeout,
                       std::function<void()> on_probe)
    : qp_(qp),
      adaptive_(adaptive),
      timeout_(qp.env.clock,
               [this, on_timeout = std::move(on_timeout)] {
                 probe_.Stop();
                 on_timeout();
               }),
      probe_(qp.env.clock, std::move(on_probe)) {}

void RetryTimer::OnAnswerDue() {
  if (!timeout_.running()) return Restart();
  if (adaptive_.enabled() && !probe_.running()) ScheduleProbe();
}

void RetryTimer::Restart() {
  if (qp_.attributes.timeout == 0) return;  // RC-35
  timeout_.Start(LengthOfTimeout(qp_.env.config, qp_.attributes.timeout));
  if (adaptive_.enabled()) ScheduleProbe();
}

void RetryTimer::ScheduleProbe() {
  const Duration wait = adaptive_.ProbeTimeout();
  if (wait >= LengthOfTimeout(qp_.env.config, qp_.attributes.timeout)) return probe_.Stop();
  probe_.Start(wait);
}

}  // namespace softrvt::rvt
