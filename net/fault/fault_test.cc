#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>

#include "net/fault/injector.h"
#include "net/fault/units.h"

namespace softrvt::net {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Units, ReadsWhatPeopleWrite) {
  EXPECT_EQ(ParseProbability("2%"), 0.02);
  EXPECT_EQ(ParseProbability(" 0.02 "), 0.02);
  EXPECT_EQ(ParseProbability("1e-3"), 0.001);
  EXPECT_EQ(ParseDuration("200us"), 200us);
  EXPECT_EQ(ParseDuration("1.5 s"), 1500ms);
  EXPECT_EQ(ParseDuration("0"), 0ns);
  EXPECT_EQ(ParseSize("212992"), 212992);
  EXPECT_EQ(ParseSize("1.5MiB"), 3 << 19);
  EXPECT_EQ(ParseRate("25Gbit/s"), 25'000'000'000);
  EXPECT_EQ(ParseCount("0xfffff0"), 0xfffff0);
}

TEST(Units, RefusesTheRest) {
  for (const char* text : {"", "2", "101%", "-1%", "nan", "2%%", "0,5"}) {
    EXPECT_FALSE(ParseProbability(text)) << text;
  }
  for (const char* text : {"", "5", "ms", "-1ms", "0.5ns", "1e30s", "5 parsecs"}) {
    EXPECT_FALSE(ParseDuration(text)) << text;
  }
  EXPECT_FALSE(ParseSize("1.5"));
  EXPECT_FALSE(ParseCount("18446744073709551616"));
}

TEST(Units, FormattingLosesNothing) {
  for (const double p : {0.0, 0.07, 1.0 / 3, 1.0}) {
    EXPECT_EQ(ParseProbability(FormatProbability(p)), p);
  }
  EXPECT_EQ(FormatDuration(1500us), "1500us");
  EXPECT_EQ(FormatRate(100'000'000'000), "100Gbit/s");
}

std::string Reworded(std::string_view text, RuleScope scope = RuleScope::kSimulator) {
  std::string error;
  const std::optional<Rule> rule = ParseRule(text, scope, error);
  return rule ? FormatRule(*rule) : error;
}

TEST(Rule, ReadsPlainSpeech) {
  EXPECT_EQ(Reworded("drop the 2nd ACK"), "drop 2nd ack");
  EXPECT_EQ(Reworded("drop:2:ack"), "drop 2nd ack");
  EXPECT_EQ(Reworded("hold the last TID DATA packet for 5 ms"),
            "hold 1st final tid-write-data for 5ms");
  EXPECT_EQ(Reworded("cut the link after the 3rd READ response"), "cut after 3rd read-response");
  for (const char* text :
       {"drop every packet", "corrupt 11th..22nd atomic-ack", "reorder 3rd.. send",
        "duplicate 1st write of request 2 at offset 256 on qp 1 from Left after 1ms",
        "hold 1st nak until timeout", "cut after 1st atomic for 1s one-way"}) {
    EXPECT_EQ(Reworded(text), text);
  }
}

TEST(Rule, SaysWhatWasExpected) {
  EXPECT_THAT(Reworded(""), HasSubstr("expected drop, corrupt"));
  EXPECT_THAT(Reworded("drop 0th ack"), HasSubstr("not '0th'"));
  EXPECT_THAT(Reworded("drop 5..2 ack"), HasSubstr("not '5..2'"));
  EXPECT_THAT(Reworded("drop 2nd akc"), HasSubstr("read-response"));
  EXPECT_THAT(Reworded("hold 2nd ack"), HasSubstr("for 5ms"));
  EXPECT_THAT(Reworded("drop 2nd ack for 5ms"), HasSubstr("not 'for'"));
  EXPECT_THAT(Reworded("drop 2nd ack from a", RuleScope::kProcess), HasSubstr("not 'from'"));
}

// Packets of 16 bytes, each filled with its number.
class InjectorTest : public testing::Test {
 protected:
  static FaultPlan Aimed(std::initializer_list<const char*> rules) {
    FaultPlan plan;
    std::string error;
    for (const char* rule : rules) {
      plan.rules.push_back(ParseRule(rule, RuleScope::kSimulator, error).value());
    }
    return plan;
  }

  static std::vector<int> Numbers(std::span<rvt::OutgoingPacket> packets) {
    std::vector<int> numbers;
    for (const rvt::OutgoingPacket& packet : packets) numbers.push_back(packet.bytes[4]);
    return numbers;
  }

  std::vector<int> Send(Injector& injector, std::vector<int> numbers, rvt::Duration now = 0ns) {
    std::vector<rvt::OutgoingPacket> packets;
    buffers_.resize(numbers.size());
    for (const int number : numbers) {
      auto& buffer = buffers_[packets.size()];
      buffer.fill(number);
      tag_.offset = number;
      packets.push_back({buffer, {}, tag_});
    }
    return Numbers(injector.Apply(packets, rvt::Time(now)));
  }

  rvt::PacketTag tag_;
  std::vector<std::array<uint8_t, 16>> buffers_;
};

TEST_F(InjectorTest, AimsAndReportsRulesThatNeverFired) {
  Injector injector(Aimed({"drop 2nd send", "drop 1st ack", "reorder 3rd send", "dup 5th send"}));
  EXPECT_THAT(Send(injector, {1, 2, 3, 4, 5}), ElementsAre(1, 4, 3, 5, 5));
  EXPECT_TRUE(injector.HasFired(0));
  EXPECT_FALSE(injector.HasFired(1));
}

TEST_F(InjectorTest, HeldPacketsOwnTheirBytes) {
  Injector injector(Aimed({"hold 1st send for 5ms", "hold 2nd send until timeout"}));
  EXPECT_THAT(Send(injector, {1, 2}), IsEmpty());
  EXPECT_EQ(injector.NextDeadline(), rvt::Time(5ms));
  EXPECT_THAT(Send(injector, {3, 4}, 5ms), ElementsAre(1, 3, 4));
  injector.OnTimeout();
  EXPECT_THAT(Send(injector, {5}, 6ms), ElementsAre(5, 2));
  EXPECT_EQ(injector.NextDeadline(), rvt::kNever);
}

TEST_F(InjectorTest, ADelayKeepsTheOrderAndFlushEndsIt) {
  Injector injector({.delay = 1ms});
  EXPECT_THAT(Send(injector, {1, 2, 3}), IsEmpty());
  EXPECT_THAT(Numbers(injector.Flush()), ElementsAre(1, 2, 3));
}

TEST_F(InjectorTest, ACutLetsItsTriggerAndFarewellsPass) {
  Injector injector(Aimed({"cut after 2nd send for 1ms"}));
  EXPECT_THAT(Send(injector, {1, 2, 3}), ElementsAre(1, 2));
  EXPECT_TRUE(injector.BlocksIncoming(rvt::Time(999us)));
  tag_.farewell = true;
  EXPECT_THAT(Send(injector, {4}), ElementsAre(4));
  tag_.farewell = false;
  EXPECT_THAT(Send(injector, {5}, 1ms), ElementsAre(5));
}

TEST_F(InjectorTest, ADecisionDependsOnTheTagAndNotOnTheOrder) {
  Injector forward({.seed = 7, .loss = 0.5});
  Injector backward({.seed = 7, .loss = 0.5});
  const std::vector<int> survivors = Send(forward, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  EXPECT_THAT(Send(backward, {9, 8, 7, 6, 5, 4, 3, 2, 1}),
              testing::ElementsAreArray(survivors.rbegin(), survivors.rend()));
  size_t passed = 0;
  for (tag_.attempt = 0; tag_.attempt < 10000; ++tag_.attempt) passed += Send(forward, {1}).size();
  EXPECT_NEAR(passed, 5000, 200);
}

TEST_F(InjectorTest, CorruptionFlipsOneCoveredBit) {
  Injector injector({.corrupt = 1});
  for (tag_.attempt = 0; tag_.attempt < 1000; ++tag_.attempt) {
    ASSERT_THAT(Send(injector, {0}), ElementsAre(0));  // byte 4 is outside the ICRC
    int flipped = 0;
    for (const uint8_t byte : buffers_[0]) flipped += std::popcount(byte);
    ASSERT_EQ(flipped, 1);
  }
}

}  // namespace
}  // namespace softrvt::net
