// What TID RDMA promises beyond the wire: references, resources, and the same results as plain RC.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/engine/pair.h"

namespace softrvt::rvt::testing {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kSegment = 256 << 10, kMtu = 1024;

class TidTest : public ::testing::Test, public Pair {
 protected:
  explicit TidTest(const Options& options = {}) : Pair(options) { Negotiate(qps_); }

  std::vector<WcStatus> Statuses() {
    std::vector<WcStatus> statuses;
    for (const Completion& completion : a.Poll()) statuses.push_back(completion.status);
    return statuses;
  }
  bool Copied(uint32_t length) const {
    return std::equal(&a.memory[0], a.memory.data() + length, &b.memory[0]);
  }
  int Sent(PacketKind kind) const {
    return std::count_if(sent.begin(), sent.end(),
                         [&](const PacketTag& tag) { return tag.kind == kind; });
  }
  void ExpectNothingHeld() const {
    for (const Node* node : {&a, &b}) {
      const Usage usage = node->engine.usage();
      EXPECT_EQ(usage.mr_references + usage.budget_bytes + usage.tid_entries + usage.tid_flows +
                    usage.waiting_qps,
                0U);
      EXPECT_EQ(node->engine.NextDeadline(), kNever);
    }
  }

  const std::vector<WcStatus> kOneSuccess{WcStatus::kSuccess};
  Qps qps_ = Connect();
};

TEST_F(TidTest, TID_86_TheReferenceIsHeldFromTheLastResponseToTheLastData) {
  Post(qps_.a, Operation::kWrite, 2 * kSegment);
  Exchange();
  ASSERT_EQ(Sent(PacketKind::kTidWriteResponse), 2);
  ASSERT_EQ(Sent(PacketKind::kTidWriteData), 0);
  EXPECT_EQ(b.engine.usage().mr_references, 1U);

  lose = [](const PacketTag& tag) { return tag.kind == PacketKind::kTidWriteData && tag.last; };
  RunFor(200ms);
  EXPECT_GE(a.Count(Mark::kTidResync), 2);
  EXPECT_EQ(b.engine.usage().mr_references, 1U);
  EXPECT_TRUE(a.Poll().empty());

  lose = [&](const PacketTag& tag) {
    if (tag.kind == PacketKind::kTidAck) {
      EXPECT_EQ(b.engine.usage().mr_references, 0U);  // TID-87
    }
    return false;
  };
  RunFor(100ms);
  EXPECT_EQ(Statuses(), kOneSuccess);
  EXPECT_TRUE(Copied(2 * kSegment));
  ExpectNothingHeld();  // TID-92
}

TEST_F(TidTest, TID_90_NoByteIsWrittenAfterDeregistration) {
  Post(qps_.a, Operation::kWrite, 2 * kSegment);
  lose = [](const PacketTag& tag) {
    return tag.kind == PacketKind::kTidWriteData && tag.offset >= kSegment / 2;
  };
  Settle();
  ASSERT_TRUE(Copied(kSegment / 2));

  ASSERT_EQ(b.engine.DeregisterMemory(b.key), Status::kOk);
  EXPECT_EQ(b.problems, std::vector{ProblemKind::kDeregisteredInUse});
  const std::vector<uint8_t> before = b.memory;
  lose = [](const PacketTag&) { return false; };
  RunFor(1s);
  EXPECT_TRUE(b.memory == before);
  EXPECT_EQ(b.engine.QueryQp(qps_.b).state, QpState::kError);
  EXPECT_EQ(Statuses(), std::vector{WcStatus::kRetryExceeded});
  ExpectNothingHeld();
}

TEST_F(TidTest, TID_73_EachGapInAReadCostsOneRetryAndNoTimeout) {
  Post(qps_.a, Operation::kRead, 4 * kSegment);
  int responses = 0;
  lose = [&](const PacketTag& tag) {
    return tag.kind == PacketKind::kTidReadResponse && ++responses == 7;
  };
  Settle();
  EXPECT_EQ(Statuses(), kOneSuccess);
  EXPECT_TRUE(Copied(4 * kSegment));
  EXPECT_EQ(a.Count(Mark::kTidReadSegment), 4);
  EXPECT_EQ(a.Count(Mark::kTidReadRetry), 1);
  ExpectNothingHeld();
}

TEST_F(TidTest, TID_103_ABadKeyFailsOnlyItsOwnWrite) {
  Post(qps_.a, Operation::kWrite, kSegment);
  Post(qps_.a, Operation::kWrite, kSegment, 0, b.memory.size());
  lose = [](const PacketTag& tag) { return tag.kind == PacketKind::kTidAck; };
  RunFor(10ms);
  EXPECT_EQ(Statuses(), (std::vector{WcStatus::kSuccess, WcStatus::kRemoteAccess}));
  EXPECT_TRUE(Copied(kSegment));
  ExpectNothingHeld();
}

TEST_F(TidTest, TID_104_UnmappedMemoryIsAnAccessErrorAsInPlainRc) {
  b.mapped_bytes = kSegment + 4096;
  Post(qps_.a, Operation::kWrite, 2 * kSegment);
  Settle();
  EXPECT_EQ(Statuses(), std::vector{WcStatus::kRemoteAccess});
  EXPECT_EQ(b.async_events, std::vector{AsyncEvent::kQpAccessError});
  ExpectNothingHeld();
}

class SourceHoleTest : public TidTest {
 protected:
  void ExpectFivePacketsThen(WcStatus status, Operation operation, uint32_t length,
                             PacketKind data) {
    Node& source = operation == Operation::kRead ? b : a;
    source.mapped_bytes = 5 * kMtu + 1;
    sent.clear();
    Post(qps_.a, operation, length);
    Settle();
    EXPECT_EQ(Sent(data), 5);
    EXPECT_TRUE(Copied(5 * kMtu));
    EXPECT_EQ(Statuses(), std::vector{status});
    EXPECT_EQ(std::ranges::count(source.problems, ProblemKind::kMemoryFault), 1);
  }
};

TEST_F(SourceHoleTest, TID_104_APlainWriteIsSentUpToIt) {
  ExpectFivePacketsThen(WcStatus::kLocalProtection, Operation::kWrite, kSegment - 4,
                        PacketKind::kWrite);
}

TEST_F(SourceHoleTest, TID_104_AWriteIsSentUpToIt) {
  ExpectFivePacketsThen(WcStatus::kLocalProtection, Operation::kWrite, kSegment,
                        PacketKind::kTidWriteData);
}

TEST_F(SourceHoleTest, TID_104_AReadIsAnsweredUpToIt) {
  ExpectFivePacketsThen(WcStatus::kRemoteAccess, Operation::kRead, kSegment,
                        PacketKind::kTidReadResponse);
}

TEST_F(TidTest, RC_31_ARunOfDataPacketsIsGatheredFromBuffersOfAnySize) {
  std::vector<Sge> sges;
  std::vector<uint8_t> expected;
  uint64_t address = 3 * kSegment;
  for (const uint32_t length : {3 * kMtu, kMtu + 1, 7U, 0U, 20 * kMtu, kSegment - 24 * kMtu - 8}) {
    address -= length + 13;
    sges.push_back(a.At(address, length));
    expected.insert(expected.end(), &a.memory[address], &a.memory[address + length]);
  }
  const SendRequest write{
      .operation = Operation::kWrite, .signaled = true, .sges = sges, .rkey = b.key};
  ASSERT_EQ(a.engine.PostSend(qps_.a, write), Status::kOk);
  Settle();
  EXPECT_EQ(Statuses(), kOneSuccess);
  EXPECT_EQ(Sent(PacketKind::kTidWriteData), kSegment / kMtu);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), b.memory.begin()));
}

TEST_F(TidTest, RC_97_TheFarewellAnswersAResyncThatWasLost) {
  Post(qps_.a, Operation::kWrite, kSegment);
  lose = [](const PacketTag& tag) {
    return !tag.farewell && (tag.kind == PacketKind::kTidAck || tag.kind == PacketKind::kTidResync);
  };
  RunFor(100ms);
  ASSERT_EQ(a.Count(Mark::kTidResync), 1);
  b.engine.DestroyQp(qps_.b);
  Settle();
  EXPECT_EQ(Statuses(), kOneSuccess);
}

TEST_F(TidTest, TID_10_AnIdleConnectionOutlivesALostNegotiation) {
  const Qps fresh = Connect();
  lose = [](const PacketTag& tag) { return tag.kind == PacketKind::kOpfnRequest; };
  Negotiate(fresh);
  RunFor(10s);
  EXPECT_EQ(a.engine.NextDeadline(), kNever);

  lose = [](const PacketTag&) { return false; };
  for (int i = 0; i < 2; ++i) {
    Post(fresh.a, Operation::kWrite, kSegment);
    Settle();
    EXPECT_EQ(Statuses(), kOneSuccess);
  }
  EXPECT_GE(a.Count(Mark::kTidWriteSegment), 1);
}

TEST_F(TidTest, TID_09_ARequestThatOutrunsALostAnswerCostsNoTimeout) {
  const Qps fresh = Connect();
  int answers = 0;
  lose = [&](const PacketTag& tag) {
    return tag.kind == PacketKind::kOpfnResponse && ++answers == 1;
  };
  Negotiate(fresh);
  Post(fresh.a, Operation::kWrite, kSegment);
  RunFor(5ms);
  EXPECT_EQ(a.Count(Mark::kTidWriteSegment), 1);
  EXPECT_EQ(Statuses(), kOneSuccess);
}

TEST_F(TidTest, TID_10_WorkPostedInSqdWakesTheNegotiationToo) {
  const Qps fresh = Connect();
  lose = [](const PacketTag& tag) { return tag.kind == PacketKind::kOpfnRequest; };
  Negotiate(fresh);
  RunFor(10s);

  lose = [](const PacketTag&) { return false; };
  QpAttributes attributes = a.engine.QueryQp(fresh.a);
  for (const QpState state : {QpState::kSqd, QpState::kRts}) {
    attributes.state = state;
    ASSERT_EQ(a.engine.ModifyQp(fresh.a, attributes), Status::kOk);
    if (state == QpState::kSqd) Post(fresh.a, Operation::kWrite, 8);
  }
  Settle();
  EXPECT_EQ(Statuses(), kOneSuccess);
}

class OneFlowTest : public TidTest {
 protected:
  OneFlowTest() : TidTest({.tid = {.flows = 1}}) {}
};

TEST_F(OneFlowTest, TID_26_ABusyQpGivesItsFlowToOneThatWaits) {
  const Qps second = Connect();
  Negotiate(second);
  for (int i = 0; i < 20; ++i) Post(qps_.a, Operation::kWrite, kSegment);
  Post(second.a, Operation::kWrite, kSegment);
  RunFor(1s);
  const std::vector<Completion> completions = a.Poll();
  ASSERT_EQ(completions.size(), 21U);
  EXPECT_NE(completions[4].qpn, completions[0].qpn);  // after max_write segments
  ExpectNothingHeld();
}

class ManyWritersTest : public TidTest {
 protected:
  // The first timeout comes at 134 ms, after a write-off.
  ManyWritersTest() : TidTest({.memory_bytes = 8 * kSegment, .mtu = 4096, .timeout = 15}) {
    for (uint32_t i = 0; i < tid::kMaxFlows + 8; ++i)
      Negotiate(writers_.emplace_back(Connect(QpType::kRc, /*port_offset=*/i % 2)));
  }

  void PostToEach(int count) {
    for (const Qps& qps : writers_) {
      for (int i = 0; i < count; ++i) Post(qps.a, Operation::kWrite, kSegment);
    }
  }

  std::vector<Qps> writers_;
};

TEST_F(ManyWritersTest, TID_105_TheyTakeTurnsAndResendNothing) {
  PostToEach(20);
  Settle();
  const std::vector<Completion> completions = a.Poll();
  ASSERT_EQ(completions.size(), 20 * writers_.size());
  EXPECT_EQ(b.Count(Mark::kTidResourceRnr), 0);
  EXPECT_EQ(std::ranges::count_if(sent, &PacketTag::retransmission), 0);

  // The first to come have eight WRITEs out before anyone waits, and then let the last one in.
  const auto first_of_last = std::ranges::find(completions, writers_.back().qpn, &Completion::qpn);
  EXPECT_LE(
      std::ranges::count(completions.begin(), first_of_last, writers_[0].qpn, &Completion::qpn), 8);
  ExpectNothingHeld();
}

TEST_F(ManyWritersTest, TID_105_ThoseBehindLongWritesGoAsPlainRcAndResendNothing) {
  for (const Qps& qps : writers_) Post(qps.a, Operation::kWrite, 8 * kSegment);
  SettleSlowly(6ms);
  ASSERT_EQ(a.Count(Mark::kBudgetWrittenOff), 1);
  EXPECT_EQ(Statuses(), std::vector(writers_.size(), WcStatus::kSuccess));
  EXPECT_EQ(a.Count(Mark::kTidWrite), tid::kMaxFlows);
  EXPECT_EQ(std::ranges::count_if(sent, &PacketTag::retransmission), 0);
  ExpectNothingHeld();

  PostToEach(1);  // the flows are free again
  Settle();
  EXPECT_EQ(a.Count(Mark::kTidWrite), tid::kMaxFlows + writers_.size());
}

TEST_F(ManyWritersTest, TID_105_AQpThatEndsPassesOnItsTurnOrItsPlace) {
  lose = [](const PacketTag&) { return true; };
  PostToEach(1);
  Settle();
  ASSERT_EQ(Sent(PacketKind::kTidWriteRequest), tid::kMaxFlows);
  for (const uint32_t failing : {tid::kMaxFlows, 0U})
    ASSERT_EQ(a.engine.ModifyQp(writers_[failing].a, {.state = QpState::kError}), Status::kOk);
  Settle();
  ASSERT_EQ(Sent(PacketKind::kTidWriteRequest), tid::kMaxFlows + 1);
  EXPECT_EQ(sent.back().qpn, writers_[tid::kMaxFlows + 1].qpn);
}

TEST_F(ManyWritersTest, TID_105_DeadPeersDoNotKeepTheTurns) {
  for (size_t i = 0; i < tid::kMaxFlows; ++i) b.engine.DestroyQp(writers_[i].b);
  PostToEach(1);
  RunFor(99ms);
  EXPECT_TRUE(a.Poll().empty());
  RunFor(2ms);
  EXPECT_EQ(Statuses(), std::vector(writers_.size() - tid::kMaxFlows, WcStatus::kSuccess));
}

TEST_F(ManyWritersTest, TID_105_ATurnThatWasWrittenOffStartsNoFurtherWrite) {
  lose = [](const PacketTag& tag) { return tag.kind == PacketKind::kTidWriteRequest; };
  PostToEach(1);
  RunFor(101ms);
  ASSERT_EQ(a.Count(Mark::kBudgetWrittenOff), 1);
  ASSERT_EQ(a.engine.usage().waiting_qps, 0U);

  Post(writers_[0].a, Operation::kWrite, kSegment);
  lose = [&](const PacketTag& tag) {
    if (tag.kind == PacketKind::kTidWriteRequest && !tag.retransmission) {
      EXPECT_EQ(std::ranges::count(a.Poll(), tag.qpn, &Completion::qpn), 1);
    }
    return false;
  };
  RunFor(1s);
  EXPECT_EQ(b.Count(Mark::kTidWriteSegmentReceived), tid::kMaxFlows + 1);
  ExpectNothingHeld();
}

class SmallBudgetTest : public TidTest {
 protected:
  SmallBudgetTest() : TidTest({.engine = {.sink_budget_bytes = 100'000}, .timeout = 8}) {}
};

TEST_F(SmallBudgetTest, TID_102_WaitingForTheBudgetSpendsNoRetry) {
  // The first QP holds the whole budget for 56 timeouts, since its requester has gone.
  const Qps second = Connect();
  Negotiate(second);
  Post(qps_.a, Operation::kWrite, kSegment);
  Exchange();
  a.engine.DestroyQp(qps_.a);

  Post(second.a, Operation::kWrite, kSegment);
  RunFor(50ms);
  EXPECT_TRUE(a.Poll().empty());
  RunFor(20ms);
  EXPECT_EQ(Statuses(), kOneSuccess);
  EXPECT_EQ(a.Count(Mark::kAckTimeout), 0);
  EXPECT_EQ(b.async_events, std::vector{AsyncEvent::kQpFatal});  // TID-66
  ExpectNothingHeld();
}

}  // namespace
}  // namespace softrvt::rvt::testing
