#include <gtest/gtest.h>

#include "provider/schedule/backoff.h"
#include "provider/schedule/coalescer.h"
#include "provider/schedule/poll_watch.h"

namespace softrvt::provider {
namespace {

using namespace std::chrono_literals;
constexpr rvt::Time kStart{1000ms};

TEST(Coalescer, LonePostLeavesAtOnceAndABurstInBoundedBatches) {
  Coalescer coalescer;
  for (int round = 0; round < 20; ++round) {
    EXPECT_FALSE(coalescer.OnPost(kStart, 1));
    coalescer.OnEmptyPoll();
  }
  int sends = 0;
  for (int post = 0; post < 1 + 2 * 64; ++post) sends += !coalescer.OnPost(kStart, 1);
  EXPECT_EQ(sends, 3);
}

void Converse(Coalescer& coalescer, int rounds, rvt::Duration time_to_reply) {
  for (int round = 0; round < rounds; ++round) {
    coalescer.OnDelivery(kStart);
    coalescer.OnPost(kStart + time_to_reply, 1);
    coalescer.OnEmptyPoll();
  }
}

TEST(Coalescer, AckWaitsOnlyForAProgramThatAlwaysReplies) {
  Coalescer coalescer;
  EXPECT_FALSE(coalescer.OnDelivery(kStart));
  Converse(coalescer, 10, 1us);
  EXPECT_TRUE(coalescer.OnDelivery(kStart));
  coalescer.OnEmptyPoll();
  EXPECT_FALSE(coalescer.OnDelivery(kStart));
}

TEST(Coalescer, AckDoesNotWaitForAProgramThatWasSlowToReply) {
  Coalescer coalescer;
  Converse(coalescer, 10, 1us);
  Converse(coalescer, 1, 500us);
  EXPECT_FALSE(coalescer.OnDelivery(kStart));
}

void Spin(PollWatch& watch, rvt::Time now) {
  for (int poll = 0; poll < 100; ++poll) watch.OnPoll(now, false);
}

TEST(PollWatch, ThreadNapsOnlyWhileTheProgramSpins) {
  PollWatch watch;
  Spin(watch, kStart);
  EXPECT_TRUE(watch.ThreadMayNap(kStart + 10us));
  EXPECT_FALSE(watch.ThreadMayNap(kStart + kNap));
  watch.OnHandOver();
  watch.OnPoll(kStart, false);  // the last look between arming and blocking
  EXPECT_FALSE(watch.ThreadMayNap(kStart + 10us));
}

TEST(PollWatch, ThreadStaysUpForAProgramThatWatchesMemory) {
  for (const bool left_with_completion : {false, true}) {
    PollWatch watch;
    Spin(watch, kStart);
    watch.OnPoll(kStart, left_with_completion);
    watch.OnWorkAfterNap(kStart + 2ms);
    Spin(watch, kStart + 3ms);
    EXPECT_NE(watch.ThreadMayNap(kStart + 3ms), left_with_completion);
    Spin(watch, kStart + 1000ms);
    EXPECT_TRUE(watch.ThreadMayNap(kStart + 1000ms));
  }
}

int CountSteps(Backoff& backoff, rvt::Time start, rvt::Duration gap, Backoff::Step step) {
  int count = 0;
  for (int poll = 0; poll < 500; ++poll) count += backoff.OnIdlePoll(start + poll * gap) == step;
  return count;
}

TEST(Backoff, SpinnerYieldsAndSleepsOnlyInACrowd) {
  Backoff backoff;
  EXPECT_EQ(CountSteps(backoff, kStart, 50us, Backoff::Step::kSpin), 500);
  EXPECT_GT(CountSteps(backoff, kStart + 100ms, 1us, Backoff::Step::kYield), 10);
  backoff.OnYielded(kStart + 101ms, kStart + 105ms);
  EXPECT_GT(CountSteps(backoff, kStart + 105ms, 1us, Backoff::Step::kSleep), 10);
  EXPECT_EQ(CountSteps(backoff, kStart + 1000ms, 1us, Backoff::Step::kSleep), 0);
}

}  // namespace
}  // namespace softrvt::provider
