#include "provider/device/pacing.h"

#include <gtest/gtest.h>

#include "provider/device/piggyback.h"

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
    watch.OnNeglect(kStart + 2ms);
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

TEST(StreamWatch, ThreadStaysAwakeBrieflyAndOnlyForAStream) {
  StreamWatch watch;
  watch.OnPackets(kStart, 2, 64);
  EXPECT_FALSE(watch.ThreadStaysAwake(kStart + 1us));
  watch.OnPackets(kStart + 2us, 15, 4096);
  EXPECT_TRUE(watch.ThreadStaysAwake(kStart + 30us));
  EXPECT_FALSE(watch.ThreadStaysAwake(kStart + 200us));
}

TEST(StreamWatch, ManySmallPacketsAtOnceAreAStream) {
  StreamWatch watch;
  watch.OnPackets(kStart, 32, 96);
  EXPECT_TRUE(watch.ThreadStaysAwake(kStart + 30us));
}

TEST(StreamWatch, ThreadSoonStopsWaitingForASenderThatSharesItsCore) {
  StreamWatch watch;
  rvt::Time now = kStart;
  rvt::Duration wasted{0};
  while (now < kStart + 1000ms) {
    watch.OnPackets(now += 50us, 15, 4096);
    for (; watch.ThreadStaysAwake(now); now += 1us) wasted += 1us;
  }
  EXPECT_LT(wasted, 10ms);
}

TEST(Backoff, SpinnerYieldsAndSleepsOnlyInACrowd) {
  Backoff backoff;
  EXPECT_EQ(CountSteps(backoff, kStart, 50us, Backoff::Step::kSpin), 500);
  EXPECT_GT(CountSteps(backoff, kStart + 100ms, 1us, Backoff::Step::kYield), 10);
  backoff.OnYielded(kStart + 101ms, kStart + 105ms);
  EXPECT_GT(CountSteps(backoff, kStart + 105ms, 1us, Backoff::Step::kSleep), 10);
  EXPECT_EQ(CountSteps(backoff, kStart + 1000ms, 1us, Backoff::Step::kSleep), 0);
}

using enum rvt::PacketKind;

bool Rides(rvt::PacketKind rider, rvt::PacketKind carrier, size_t carriers) {
  uint8_t bytes[64] = {};
  std::vector<rvt::OutgoingPacket> packets(1 + carriers, {bytes, {}, {.kind = carrier}});
  packets.front() = {{bytes, 20}, {}, {.kind = rider}};
  MoveRiderToEnd(packets);
  return packets.back().tag.kind == rider;
}

TEST(Piggyback, AckPassesRequestsButNeverAResponse) {
  EXPECT_TRUE(Rides(kAck, kSend, 2));
  EXPECT_FALSE(Rides(kAck, kSend, kMaxReplyPackets + 1));
  EXPECT_FALSE(Rides(kAck, kReadResponse, 2));
  EXPECT_FALSE(Rides(kAck, kManagement, 2));
}

TEST(Piggyback, TID_39_TidAckPassesOnlyOneResponse) {
  EXPECT_TRUE(Rides(kTidAck, kTidWriteResponse, 1));
  EXPECT_FALSE(Rides(kTidAck, kTidWriteResponse, 4));
  EXPECT_FALSE(Rides(kTidAck, kTidReadResponse, 1));
  EXPECT_FALSE(Rides(kTidResyncAck, kTidWriteResponse, 1));
}

TEST(Piggyback, TidRequestPassesOnlyTidData) {
  EXPECT_TRUE(Rides(kTidWriteRequest, kTidWriteData, 30));
  EXPECT_FALSE(Rides(kTidWriteRequest, kWrite, 30));
}

TEST(Piggyback, ReceiverKnowsARidingAck) {
  uint8_t bytes[64] = {};
  const uint8_t ack[] = {rvt::Raw(rvt::Opcode::kAck)};
  const auto rides_behind = [&](rvt::Opcode first) {
    bytes[0] = rvt::Raw(first);
    const rvt::IncomingPacket packets[] = {{bytes}, {ack}};
    return EndsWithRidingAck(packets);
  };
  EXPECT_TRUE(rides_behind(rvt::Opcode::kSendOnly));
  EXPECT_FALSE(rides_behind(rvt::Opcode::kReadResponseOnly));
  EXPECT_FALSE(rides_behind(rvt::Opcode::kAck));
}

}  // namespace
}  // namespace softrvt::provider
