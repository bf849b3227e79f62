// Will the program go on polling? Then the progress thread need not wake for each packet.
#pragma once

#include <algorithm>

#include "rvt/types.h"

namespace softrvt::provider {

// A program that has not polled for this long may have stopped.
inline constexpr rvt::Duration kNap = std::chrono::milliseconds(1);

class PollWatch {
 public:
  void OnPoll(rvt::Time now, bool found_completions) {
    last_poll_ = now;
    last_poll_succeeded_ = found_completions;
    polls_ = std::min(polls_ + 1, kHabit);
  }
  void OnHandOver() { polls_ = 0; }

  // The thread came back from a nap and found work waiting. A program that stopped polling once it
  // had its completion is watching memory, as ib_write_lat does, and needs the thread at once.
  void OnWorkAfterNap(rvt::Time now) {
    if (!last_poll_succeeded_ || polls_ < kHabit) return;
    const bool again = now - watchful_until_ < 20 * kNap;
    watchfulness_ = again ? std::min(watchfulness_ * 4, 512 * kNap) : 2 * kNap;
    watchful_until_ = now + watchfulness_;
  }

  bool ThreadMayNap(rvt::Time now) const {
    return polls_ == kHabit && now - last_poll_ < kNap && now >= watchful_until_;
  }

 private:
  static constexpr unsigned kHabit = 32;

  unsigned polls_ = 0;  // since the program last said that it would block
  rvt::Time last_poll_;
  bool last_poll_succeeded_ = false;
  rvt::Duration watchfulness_ = kNap;
  rvt::Time watchful_until_;
};

}  // namespace softrvt::provider
