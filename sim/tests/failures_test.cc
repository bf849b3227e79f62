// Failure rules in scenarios.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "sim/report/report.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Ten one-packet WRITEs from `a` to `b`, 100 us apart. Retries last 8 x 4.2 ms.
std::string TenWrites(const std::string& rule, const std::string& type = "rc") {
  std::string text = "version = 1\nfaults.rules = ['" + rule + "']\n";
  text += "[[qp]]\ntimeout = 10\ntype = '" + type + "'\n";
  for (int i = 0; i < 10; ++i) {
    text += "[[work]]\nop = 'write'\nsize = 100\nat = '" + std::to_string(100 * i) + "us'\n";
  }
  return text;
}

Outcome With(const std::string& rule, const std::string& type = "rc") {
  std::string error;
  const std::optional<Scenario> scenario = ParseScenario(TenWrites(rule, type), "f", error);
  EXPECT_TRUE(scenario) << error;
  const Outcome outcome = Simulate(scenario.value());
  EXPECT_FALSE(outcome.violation) << rule << "\n" << Describe(outcome);
  return outcome;
}

TEST(Failures, AConnectionSurvivesAnOutageThatItsRetriesOutlast) {
  for (const std::string rule : {"port down", "port down on host a", "port down on host b",
                                 "partition a from b", "partition b from a one-way"}) {
    const Outcome flap = With(rule + " at 450us for 20ms");
    EXPECT_EQ(flap.succeeded, 10) << rule;
    EXPECT_GT(flap.time, 20ms) << rule;
    EXPECT_THAT(flap.unfired_rules, ElementsAre());

    const Outcome outage = With(rule + " at 450us for 50ms");
    EXPECT_EQ(outage.succeeded, 5) << rule;
    EXPECT_EQ(outage.failed, 1) << rule;
    EXPECT_EQ(outage.flushed, 4) << rule;
  }
}

TEST(Failures, AOneWayPartitionLeavesTheOtherWayOpen) {
  EXPECT_EQ(With("partition a from b one-way", "uc").faults, 10);
  EXPECT_EQ(With("partition b from a one-way", "uc").faults, 0);
  EXPECT_EQ(With("partition b from a", "uc").faults, 10);
}

TEST(Failures, BeginOnceTheirPacketHasLeft) {
  EXPECT_EQ(With("partition a from b after 3rd write", "uc").faults, 7);
  EXPECT_EQ(With("port down after 3rd write on host a", "uc").faults, 7);
  EXPECT_EQ(With("fail 2nd completion after 3rd write").succeeded, 4);
}

TEST(Failures, AFailedCompletionFlushesTheRest) {
  for (const auto& [status, type] :
       {std::pair("REM_ACCESS_ERR", "rc"), {"RETRY_EXC_ERR", "rc"}, {"LOC_PROT_ERR", "uc"}}) {
    const Outcome outcome = With(std::string("fail 4th completion with ") + status, type);
    EXPECT_EQ(outcome.succeeded, 3) << status;
    EXPECT_EQ(outcome.failed, 1) << status;
    EXPECT_EQ(outcome.flushed, 6) << status;
  }
}

TEST(Failures, OneThatNeverStrikesIsReportedAndKeepsNoRunGoing) {
  for (const std::string rule :
       {"port down at 1s", "port down after 11th write", "fail 11th completion with GENERAL_ERR",
        "fail 1st completion with GENERAL_ERR on host b"}) {
    const Outcome outcome = With(rule);
    EXPECT_EQ(outcome.succeeded, 10) << rule;
    EXPECT_THAT(outcome.unfired_rules, ElementsAre(rule));
  }
  EXPECT_EQ(With("fail 1st completion with RETRY_EXC_ERR", "uc").unfired_rules.size(), 1);
}

TEST(Failures, ThoseThatASimulationCannotShowAreRefused) {
  for (const auto& [rule, why] : {std::pair("change gid", "softrvt run"),
                                  {"remove device", "softrvt run"},
                                  {"fail 1st ibv_reg_mr", "softrvt run"},
                                  {"port down on softrvt1", "only device"},
                                  {"partition a from z", "(a, b)"}}) {
    std::string error;
    EXPECT_FALSE(ParseScenario(TenWrites(rule), "f", error)) << rule;
    EXPECT_THAT(error, HasSubstr(why));
  }
}

}  // namespace
}  // namespace softrvt::sim
