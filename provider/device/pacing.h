// Guesses about what the program or its peer will do next, each made from what it has just done.
// They change only when packets move: a wrong one costs a nap of the progress thread, and no more.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "rvt/types.h"

namespace softrvt::provider {

// A program that has not polled for this long may have stopped.
inline constexpr rvt::Duration kNap = std::chrono::milliseconds(1);

// Will more output follow at once? Then what is queued can wait, and share its system call.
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

// Will the program go on polling? Then the progress thread need not wake for each packet.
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
  void OnNeglect(rvt::Time now) {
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

// Is a stream coming in? Then the progress thread waits for its next part awake, since it is the
// sender that pays for a wake-up.
class StreamWatch {
 public:
  void OnPackets(rvt::Time now, size_t packets, size_t bytes_each) {
    if (packets < kStreamPackets && packets * bytes_each < kStreamBytes) return;
    if (now < awake_until_) pause_ = pause_ * 7 / 8;
    awake_until_ = now >= paused_until_ ? now + kPatience : rvt::Time();
  }

  // The socket is empty. If waiting was in vain, the sender may need this very core.
  bool ThreadStaysAwake(rvt::Time now) {
    if (now < awake_until_) return true;
    if (std::exchange(awake_until_, rvt::Time()) != rvt::Time()) {
      paused_until_ = now + pause_;
      pause_ = std::min(2 * pause_ + kPatience, 20 * kNap);
    }
    return false;
  }

 private:
  static constexpr size_t kStreamBytes = 32 << 10;
  static constexpr size_t kStreamPackets = 16;
  static constexpr rvt::Duration kPatience = std::chrono::microseconds(80);

  rvt::Time awake_until_;
  rvt::Time paused_until_;
  rvt::Duration pause_{0};
};

// Is the poller in anyone's way? Its peer may be waiting for the very core that it spins on.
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
