#pragma once

#include <cstdint>

#include "rvt/config.h"

namespace softrvt::rvt {

// How many bytes may be in flight, judged by loss: additive increase, multiplicative decrease.
class CongestionWindow {
 public:
  CongestionWindow(uint32_t max_bytes, Recovery recovery)
      : max_bytes_(max_bytes), recovery_(recovery), bytes_(max_bytes) {}

  uint32_t bytes() const { return bytes_; }
  bool reduced() const { return bytes_ < max_bytes_; }

  void OnLoss();
  void OnProbe();  // silence says nothing new, unless something was delivered since the last cut
  void OnDelivered(uint32_t bytes);

 private:
  const uint32_t max_bytes_;
  const Recovery recovery_;
  uint32_t bytes_;
  uint32_t delivered_bytes_ = 0;  // since it last changed
  bool just_cut_ = false;
};

}  // namespace softrvt::rvt
