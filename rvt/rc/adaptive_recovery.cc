#include "rvt/rc/adaptive_recovery.h"

#include <algorithm>

namespace softrvt::rvt {
namespace {

constexpr Duration kWithoutSample = std::chrono::milliseconds(1);
constexpr uint32_t kUnmeasuredRoundsPerDoubling = 8;

}  // namespace

// A packet that was probed gives no sample. If the path has become slower that goes for all of
// them, so the wait also grows while there is none. It cannot overflow: probes stop once it passes
// the ACK timeout, which is under three hours.
Duration AdaptiveRecovery::ProbeTimeout() const {
  const Duration expected =
      smoothed_ ? *smoothed_ + std::max(*smoothed_, 4 * deviation_) : kWithoutSample;
  const uint32_t doublings = probes_ + unmeasured_ / kUnmeasuredRoundsPerDoubling;
  return std::max(expected, config_.min_probe_timeout) * (int64_t{1} << doublings);
}

// TCP's estimator (RFC 6298).
void AdaptiveRecovery::OnRoundTrip(Duration sample) {
  probes_ = unmeasured_ = 0;
  if (!smoothed_) {
    smoothed_ = sample;
    deviation_ = sample / 2;
    return;
  }
  deviation_ += (std::chrono::abs(sample - *smoothed_) - deviation_) / 4;
  *smoothed_ += (sample - *smoothed_) / 8;
}

}  // namespace softrvt::rvt
