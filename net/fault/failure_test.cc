#include "net/fault/failure.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>

#include "net/fault/calls.h"
#include "net/fault/plan.h"

namespace softrvt::net {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

Failure Parse(std::string_view text) {
  FaultPlan plan;
  std::string error;
  EXPECT_TRUE(ParseFault(text, RuleScope::kProcess, plan, error)) << text << ": " << error;
  return plan.failures.empty() ? Failure() : plan.failures.front();
}

std::string ErrorOf(std::string_view text) {
  FaultPlan plan;
  std::string error;
  EXPECT_FALSE(ParseFault(text, RuleScope::kProcess, plan, error)) << text;
  EXPECT_TRUE(plan.failures.empty() && plan.rules.empty());
  return error;
}

TEST(Failure, ReadsBackWhatItWrites) {
  for (const char* text : {
           "port down",
           "port down at 1s for 200ms on softrvt1 on host 250",
           "change gid after 100th write",
           "remove device at 1s on host 0",
           "partition 1 from 2 at 1s for 2s one-way",
           "fail 3rd ibv_reg_mr with ENOMEM",
           "fail 1st rdma_accept with EIO from 00c0ffee on host 1",
           "fail 2nd..4th completion with REM_ACCESS_ERR on softrvt15",
       }) {
    EXPECT_EQ(FormatFailure(Parse(text)), text);
  }
}

TEST(Failure, TakesClausesInAnyOrderAndCase) {
  EXPECT_EQ(Parse("  Port DOWN on HOST 02 for 200 ms  at 1s\r"),
            Parse("port down at 1s for 200ms on host 2"));
  EXPECT_EQ(Parse("fail 2nd completion with ibv_wc_rem_access_err").status,
            rvt::WcStatus::kRemoteAccess);
}

TEST(Failure, HitsTheFirstDeviceOfEveryHostUnlessNarrowed) {
  EXPECT_TRUE(Parse("port down").Hits("7", 0));
  EXPECT_FALSE(Parse("port down").Hits("7", 1));
  EXPECT_TRUE(Parse("port down on softrvt1 on host 7").Hits("7", 1));
  EXPECT_FALSE(Parse("port down on host 7").Hits("0", 0));
}

TEST(Failure, EveryCallHasAnErrnoOfItsOwn) {
  EXPECT_EQ(Parse("fail ibv_reg_mr").error, ENOMEM);
  for (const Call& call : kCalls) {
    EXPECT_GT(Parse("fail 1st " + std::string(call.name)).error, 0) << call.name;
  }
}

TEST(Failure, VariantsOfACallAreThatCall) {
  for (const auto& [name, call] : kCallVariants) {
    EXPECT_EQ(Parse("fail " + std::string(name)), Parse("fail " + std::string(call)));
  }
}

TEST(Failure, BadRuleGetsTheNearestSpelling) {
  EXPECT_THAT(ErrorOf("prot down at 1s"), HasSubstr("did you mean 'port'?"));
  EXPECT_THAT(ErrorOf("partiton 1 from 2"), HasSubstr("did you mean 'partition'?"));
  EXPECT_THAT(ErrorOf("fail 3rd ibv_regmr"), HasSubstr("did you mean 'ibv_reg_mr'?"));
  EXPECT_THAT(ErrorOf("fail ibv_reg_mr with ENOMEN"), HasSubstr("did you mean 'ENOMEM'?"));
  EXPECT_THAT(ErrorOf("port down after 3rd wrte"), HasSubstr("did you mean 'write'?"));
}

TEST(Failure, RefusesWhatCannotHappen) {
  EXPECT_THAT(ErrorOf("partition 1 from 1"), HasSubstr("two different hosts"));
  EXPECT_THAT(ErrorOf("partition 1 from 251"), HasSubstr("0 to 250"));
  EXPECT_THAT(ErrorOf("port down on softrvt16"), HasSubstr("softrvt15"));
  EXPECT_THAT(ErrorOf("port down for 0s"), HasSubstr("above 0"));
  EXPECT_THAT(ErrorOf("port down after every write"), HasSubstr("one packet"));
  EXPECT_THAT(ErrorOf("port down at 1s at 2s"), HasSubstr("not 'at'"));
  EXPECT_THAT(ErrorOf("remove device for 1s"), HasSubstr("not 'for'"));
  EXPECT_THAT(ErrorOf("fail ibv_reg_mr from main"), HasSubstr("8 hex digits"));
  EXPECT_THAT(ErrorOf("fail completion with SUCCESS"), HasSubstr("error status"));
}

}  // namespace
}  // namespace softrvt::net
