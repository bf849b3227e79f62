// Is the poller in anyone's way? Its peer may be waiting for the very core that it spins on.
#pragma once

#include "provider/schedule/poll_watch.h"
#include "rvt/types.h"

namespace softrvt::provider {

class Backoff {
 public:
  enum class Step { kSpin, kYield, kSleep };

  void OnActivity(rvt::Time now) { last_activity_ = now; }

  Step OnIdlePoll(rvt::Time now) {
    // A caller that works between polls is not waiting, and must not be slowed down.
    if (now - last_idle_poll_ > kSpinGap && step_ == Step::kSpin) last_activity_ = now;
    last_idle_poll_ = now;
    const bool due = now - last_activity_ > kSpinTime && ++idle_polls_ % kPollsPerStep == 0;
    return step_ = !due ? Step::kSpin : now < crowded_until_ ? Step::kSleep : Step::kYield;
  }

  // A yield to a process that does not yield back loses a whole time slice. A sleeper, though, gets
  // the core as soon as its packet arrives.
  void OnYielded(rvt::Time before, rvt::Time after) {
    if (after - before > kNap) crowded_until_ = after + 100 * kNap;
  }

 private:
  static constexpr rvt::Duration kSpinTime = std::chrono::microseconds(20);
  static constexpr rvt::Duration kSpinGap = std::chrono::microseconds(10);
  static constexpr unsigned kPollsPerStep = 16;

  rvt::Time last_activity_;
  rvt::Time last_idle_poll_;
  rvt::Time crowded_until_;
  unsigned idle_polls_ = 0;
  Step step_ = Step::kSpin;
};

}  // namespace softrvt::provider
