// Budgets are shared between QPs, so a scripted peer of one QP cannot see all that they do.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "tests/engine/pair.h"

namespace softrvt::rvt::testing {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kPacketCost = 1024 + kPacketOverheadBytes;
constexpr uint32_t kBudgetPackets = 40;
const Options kSmall{.engine = {.send_window_bytes = kBudgetPackets * kPacketCost,
                                .sink_budget_bytes = kBudgetPackets * kPacketCost},
                     .tid = {.enabled = false}};

// The most packets of one kind that a single flight carried, until all is quiet.
size_t LargestFlight(Pair& pair, PacketKind kind) {
  size_t largest = 0;
  for (pair.sent.clear(); pair.Exchange(); pair.sent.clear()) {
    largest = std::max<size_t>(
        largest, std::count_if(pair.sent.begin(), pair.sent.end(),
                               [&](const PacketTag& tag) { return tag.kind == kind; }));
  }
  return largest;
}

TEST(FlowControl, RC_94_QpsShareOneWindowInTurn) {
  Pair pair(kSmall);
  for (int i = 0; i < 10; ++i) pair.Post(pair.Connect().a, Operation::kWrite, 200 << 10);
  std::map<Qpn, int> packets;
  pair.lose = [&](const PacketTag& tag) {
    if (tag.kind == PacketKind::kWrite && ++packets[tag.qpn] == 100) {
      EXPECT_EQ(packets.size(), 10U);
    }
    return false;
  };
  const size_t largest = LargestFlight(pair, PacketKind::kWrite);
  EXPECT_LE(largest, kBudgetPackets);
  EXPECT_GT(largest, kBudgetPackets / 2);
  EXPECT_EQ(pair.a.Poll().size(), 10U);
}

TEST(FlowControl, RC_94_LossHalvesTheWindow) {
  Pair pair(kSmall);
  Qp& qp = pair.Connect().a;
  pair.lose = [](const PacketTag& tag) {
    return tag.kind == PacketKind::kWrite && tag.attempt == 0 && tag.offset == 0;
  };
  pair.Post(qp, Operation::kWrite, 40 << 10);
  pair.Exchange();
  pair.sent.clear();
  pair.Exchange();
  const auto resent = std::count_if(pair.sent.begin(), pair.sent.end(), [](const PacketTag& tag) {
    return tag.kind == PacketKind::kWrite;
  });
  EXPECT_GT(resent, 0);
  EXPECT_LE(resent, kBudgetPackets / 2);
}

TEST(FlowControl, RC_95_ADeadPeerWithoutTimeoutDoesNotKeepTheWindow) {
  Options options = kSmall;
  options.timeout = 0;
  Pair pair(options);
  const Pair::Qps dead = pair.Connect(), live = pair.Connect();
  pair.b.engine.DestroyQp(dead.b);
  pair.Post(dead.a, Operation::kWrite, 40 << 10);
  pair.Post(live.a, Operation::kWrite, 20 << 10);
  pair.RunFor(99ms);
  EXPECT_TRUE(pair.a.Poll().empty());
  pair.RunFor(1s);
  EXPECT_EQ(pair.a.Poll().size(), 1U);
}

TEST(FlowControl, RC_96_LargeReadsStayWithinTheSinkBudget) {
  Pair pair(kSmall);
  pair.Post(pair.Connect().a, Operation::kRead, 500'001);
  pair.Post(pair.Connect().a, Operation::kRead, 500'001, 500'001, 500'001);
  EXPECT_LE(LargestFlight(pair, PacketKind::kReadResponse), kBudgetPackets);
  EXPECT_EQ(pair.a.Poll().size(), 2U);
  EXPECT_TRUE(std::equal(&pair.a.memory[0], &pair.a.memory[1'000'002], &pair.b.memory[0]));
}

TEST(FlowControl, RC_95_AQpInAnRnrWaitHoldsNoBudget) {
  Pair pair(kSmall);
  Qp& qp = pair.Connect().a;
  pair.Post(qp, Operation::kSend, 8 << 10);
  pair.Post(qp, Operation::kRead, 100 << 10);
  pair.Settle();
  ASSERT_EQ(pair.a.Count(Mark::kRnrWait), 1);
  EXPECT_EQ(pair.a.engine.usage().budget_bytes, 0U);
}

TEST(FlowControl, RC_40_AnRnrWaitIsNamedWhileTheRetryIsInFlightButNotOnceThePeerIsSilent) {
  Pair pair(kSmall);
  Qp& qp = pair.Connect().a;
  pair.Post(qp, Operation::kSend, 8);
  pair.Settle();
  const auto blames_rnr = [&] {
    return pair.a.engine.DescribeWaits().find("RNR") != std::string::npos;
  };
  const auto run_to_next_timer = [&] {
    pair.RunFor(pair.a.engine.NextDeadline() - pair.a.engine.now());
  };
  pair.lose = [](const PacketTag&) { return true; };
  run_to_next_timer();
  ASSERT_TRUE(pair.sent.back().retransmission);
  EXPECT_TRUE(blames_rnr());
  run_to_next_timer();
  ASSERT_EQ(pair.a.Count(Mark::kAckTimeout), 1);
  EXPECT_FALSE(blames_rnr());
}

}  // namespace
}  // namespace softrvt::rvt::testing
