#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "rvt/config.h"

namespace softrvt::rvt {

// Says how long one connection's silence may last before a probe, from its round trips (RC-100).
class AdaptiveRecovery {
 public:
  explicit AdaptiveRecovery(const Config& config) : config_(config) {}

  bool enabled() const { return config_.recovery == Recovery::kAdaptive; }
  Duration ProbeTimeout() const;

  void OnRoundTrip(Duration sample);  // of a packet whose answer cannot be for an earlier copy
  void OnProbe() { ++probes_; }
  void OnProgress() { unmeasured_ += std::exchange(probes_, 0) > 0; }

 private:
  const Config& config_;
  std::optional<Duration> smoothed_;
  Duration deviation_{0};
  uint32_t probes_ = 0;      // since the last progress
  uint32_t unmeasured_ = 0;  // rounds of probing since the last sample
};

}  // namespace softrvt::rvt
