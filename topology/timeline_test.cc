#include "topology/timeline.h"

#include <gtest/gtest.h>

namespace softrvt::topology {
namespace {

using namespace std::chrono_literals;

constexpr rvt::Time kStart(100s);

class TimelineTest : public testing::Test {
 protected:
  Job::Rule* Add(std::string_view text, rvt::Time now = kStart) {
    net::FaultPlan plan;
    std::string error;
    EXPECT_TRUE(ParseFault(text, net::RuleScope::kProcess, plan, error)) << error;
    Job::Rule* rule = AddFailure(*job, plan.failures.at(0), /*for_all=*/true, now);
    timeline.Refresh();
    return rule;
  }
  bool IsDown(rvt::Duration age) { return timeline.StateOf(0, 0, kStart + age).port_down; }

  std::unique_ptr<Job> job = Job::Alone({.start = kStart});
  Timeline timeline{*job};
};

TEST_F(TimelineTest, OverlappingOutagesAreOne) {
  Add("port down at 1s for 2s");
  Add("port down at 2s for 2s");
  EXPECT_FALSE(IsDown(999ms));
  EXPECT_TRUE(IsDown(1s));
  EXPECT_TRUE(IsDown(3500ms));
  EXPECT_FALSE(IsDown(4s));
  EXPECT_EQ(timeline.NextChange(kStart + 3s), kStart + 4s);
  EXPECT_EQ(timeline.NextChange(kStart + 4s), rvt::kNever);
}

TEST_F(TimelineTest, LateRuleBeginsAtOnceAndLastsItsTime) {
  Add("port down at 1s for 2s", kStart + 10s);
  EXPECT_FALSE(IsDown(2s));
  EXPECT_TRUE(IsDown(11s));
  EXPECT_FALSE(IsDown(12s));
}

TEST_F(TimelineTest, RuleWithATriggerWaitsForIt) {
  Job::Rule* rule = Add("port down after 2nd write for 1s");
  EXPECT_EQ(timeline.NextChange(kStart), rvt::kNever);
  job->Begin(*rule, kStart + 5s);
  EXPECT_TRUE(timeline.is_stale());
  EXPECT_TRUE(IsDown(5s));
  EXPECT_FALSE(IsDown(6s));
}

TEST_F(TimelineTest, OneWayPartitionSilencesOnlyTheHostNamedFirst) {
  Add("partition 1 from 2 one-way");
  Add("partition 3 from 4");
  EXPECT_TRUE(timeline.Separates(1, 2, kStart));
  EXPECT_FALSE(timeline.Separates(2, 1, kStart));
  EXPECT_TRUE(timeline.Separates(4, 3, kStart));
  EXPECT_FALSE(timeline.Separates(1, 3, kStart));
  EXPECT_EQ(timeline.StateOf(1, 0, kStart), DeviceState());
}

TEST_F(TimelineTest, FullJobRefusesARule) {
  for (size_t i = 0; i < Job::kMaxRules; ++i)
    ASSERT_NE(job->Add("drop ack", false, kStart), nullptr);
  EXPECT_EQ(Add("port down"), nullptr);
  EXPECT_EQ(job->rules().size(), Job::kMaxRules);
}

TEST(Cluster, AnAddressNamesItsPlace) {
  EXPECT_EQ(AddressOf({7, 2}), rvt::IpAddress::V4(127, 7, 0, 3));
  for (const Place& place : {Place{0, 0, 0}, Place{250, 15, 0}, Place{1, 1, 127}}) {
    EXPECT_EQ(PlaceOf(AddressOf(place)), place);
  }
  for (const rvt::IpAddress& address :
       {rvt::IpAddress::V4(127, 0, 1, 1), rvt::IpAddress::V4(127, 251, 0, 1),
        rvt::IpAddress::V4(127, 0, 0, 17), rvt::IpAddress::V4(10, 0, 0, 1)}) {
    EXPECT_EQ(PlaceOf(address), std::nullopt);
  }
}

}  // namespace
}  // namespace softrvt::topology
