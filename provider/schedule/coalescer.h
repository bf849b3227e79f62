// Will more output follow at once? Then what is queued can wait, and share its system call. A wrong
// guess delays it until the progress thread's nap ends.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "rvt/types.h"

namespace softrvt::provider {

class Coalescer {
 public:
  // Each returns true to hold the output back.
  bool OnPost(rvt::Time now, size_t requests) {
    if (unanswered_delivery_) {
      const bool prompt = now - *unanswered_delivery_ < kPrompt;
      prompt_replies_ = prompt ? std::min(prompt_replies_ + 1, kHabit) : 0;
      unanswered_delivery_.reset();
    }
    const bool in_burst = ++posts_ > 1 || posts_in_last_burst_ >= kBurst;
    held_ = in_burst && held_ + requests < kMaxHeld ? held_ + requests : 0;
    return held_ > 0;
  }
  // A poll took packets in, has completions to return, and leaves ACKs to send.
  bool OnDelivery(rvt::Time now) {
    unanswered_delivery_ = now;
    return prompt_replies_ == kHabit;
  }

  // A poll found its CQ empty, and sends all that was held.
  void OnEmptyPoll() {
    if (std::exchange(unanswered_delivery_, std::nullopt)) prompt_replies_ = 0;
    if (posts_ > 0) posts_in_last_burst_ = posts_;
    posts_ = held_ = 0;
  }

 private:
  static constexpr size_t kBurst = 4;
  static constexpr size_t kMaxHeld = 64;  // what one UDP_SEGMENT send carries
  static constexpr size_t kHabit = 8;
  static constexpr rvt::Duration kPrompt = std::chrono::microseconds(100);

  size_t posts_ = 0;  // since the last empty poll
  size_t posts_in_last_burst_ = 0;
  size_t held_ = 0;
  size_t prompt_replies_ = 0;
  std::optional<rvt::Time> unanswered_delivery_;
};

}  // namespace softrvt::provider
