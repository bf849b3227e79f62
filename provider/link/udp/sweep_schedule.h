// When to look at the sockets other than the one that last had traffic. A look costs a system call,
// which the busy socket's next packet may have to wait for.
#pragma once

#include <algorithm>

#include "rvt/types.h"

namespace softrvt::provider {

class SweepSchedule {
 public:
  // A caller that has just received something is waiting to act on it.
  bool Due(rvt::Time now, bool just_received) const {
    return now >= (just_received ? next_ + kDelayWhenBusy : next_);
  }

  void OnTrafficElsewhere(rvt::Time now) { quiet_since_ = now; }

  // The longer the other sockets have been quiet, the longer their next packet may wait.
  void OnSwept(rvt::Time now, bool found_input) {
    next_ = found_input ? now : now + std::clamp((now - quiet_since_) / 16, kShortest, kLongest);
  }

 private:
  static constexpr rvt::Duration kShortest = std::chrono::microseconds(4);
  static constexpr rvt::Duration kLongest = std::chrono::microseconds(64);
  static constexpr rvt::Duration kDelayWhenBusy = std::chrono::microseconds(20);

  rvt::Time quiet_since_;
  rvt::Time next_;
};

}  // namespace softrvt::provider
