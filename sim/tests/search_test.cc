#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "sim/builtin/catalogue.h"
#include "sim/report/report.h"
#include "sim/scenario/file.h"
#include "sim/search/shrink.h"

namespace softrvt::sim {
namespace {

using rvt::Mark;
using rvt::Mutant;

Scenario BuiltIn(const std::string& name) {
  std::string error;
  return OpenScenario(name, error).value().for_seed(1);
}

std::string TestName(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

class MutantTest : public testing::TestWithParam<rvt::MutantInfo> {};

TEST_P(MutantTest, IsCaughtByTheOrdinarySweepAndShrinksToAFileThatReplays) {
  const Mutant mutant = GetParam().mutant;
  const SweepResult result = Sweep(RandomScenario, {.first = 1, .last = 2000, .mutant = mutant});
  ASSERT_EQ(result.failures.size(), 1);
  const auto& [seed, violation] = *result.failures.begin();
  ASSERT_FALSE(Simulate(RandomScenario(seed)).violation) << "seed " << seed << " fails anyway";

  const std::string file = FormatScenario(Shrink(RandomScenario(seed), mutant));
  std::string error;
  const std::optional<Scenario> shrunk = ParseScenario(file, "shrunk", error);
  ASSERT_TRUE(shrunk) << error << "\n" << file;
  EXPECT_LE(shrunk->work.size(), 12) << file;
  EXPECT_FALSE(shrunk->faults.has_chance()) << file;
  const std::optional<Violation> replayed = Simulate(*shrunk, mutant).violation;
  ASSERT_TRUE(replayed) << file;
  EXPECT_EQ(replayed->invariant, violation.invariant);
  EXPECT_FALSE(Simulate(*shrunk).violation) << file;
}

INSTANTIATE_TEST_SUITE_P(All, MutantTest,
                         testing::ValuesIn(rvt::AllMutants().begin(), rvt::AllMutants().end()),
                         [](const auto& test) { return TestName(test.param.name); });

TEST(Shrink, LeavesOnlyWhatTheBugNeeds) {
  const Mutant mutant = Mutant::kAtomicReexecuted;
  const SweepResult result = Sweep(RandomScenario, {.first = 1, .last = 2000, .mutant = mutant});
  const Scenario shrunk = Shrink(RandomScenario(result.failures.begin()->first), mutant);
  EXPECT_EQ(DescribeSize(shrunk), "1 request and 1 fault") << FormatScenario(shrunk);
  EXPECT_TRUE(shrunk.work.at(0).is_atomic());
}

TEST(Sweep, GivesTheSameResultWithAnyNumberOfJobs) {
  for (const Mutant mutant : {Mutant::kNone, Mutant::kSlotReuseLeak}) {
    const auto describe = [mutant](unsigned jobs) {
      return Describe(
          Sweep(RandomScenario, {.first = 1, .last = 300, .jobs = jobs, .mutant = mutant}));
    };
    EXPECT_EQ(describe(1), describe(5));
  }
}

TEST(Sweep, ShardsShareOutTheSeeds) {
  std::vector<uint64_t> seeds;
  const auto source = [&](uint64_t seed) {
    seeds.push_back(seed);
    return RandomScenario(seed);
  };
  for (const uint64_t shard : {0, 1, 2}) {
    Sweep(source, {.first = UINT64_MAX - 3, .last = UINT64_MAX, .shard = shard, .shards = 3});
  }
  EXPECT_EQ(Sweep(source, {.first = 1, .last = 2, .shard = 2, .shards = 3}).seeds, 0);
  EXPECT_THAT(seeds,
              testing::ElementsAre(UINT64_MAX - 3, UINT64_MAX, UINT64_MAX - 2, UINT64_MAX - 1));
}

class ExploreTest : public testing::TestWithParam<const char*> {};

TEST_P(ExploreTest, SurvivesAnyThreeFaults) {
  const Scenario scenario = BuiltIn(GetParam());
  const ExploreResult result = Explore(scenario, {.faults = 3});
  ASSERT_FALSE(result.failing) << FormatScenario(*result.failing);
  EXPECT_EQ(result.schedules[0], 1);
  EXPECT_GT(result.schedules[3], result.schedules[2]);
  EXPECT_EQ(result.all_succeeded, result.total());
}

INSTANTIATE_TEST_SUITE_P(BuiltIn, ExploreTest,
                         testing::Values("send", "write", "read", "atomic", "tid-write", "tid-read",
                                         "connect"),
                         [](const auto& test) { return TestName(test.param); });

TEST(Explore, TheTidScenariosHaveTwoSegments) {
  EXPECT_EQ(Simulate(BuiltIn("tid-write")).marks[Raw(Mark::kTidWriteSegment)], 2);
  EXPECT_EQ(Simulate(BuiltIn("tid-read")).marks[Raw(Mark::kTidReadSegment)], 2);
}

// With no recovery the packets are fixed: 4 fates for each of 3 packets, or for each 2 of them.
TEST(Explore, CountsEachScheduleOnce) {
  Scenario datagrams = BuiltIn("send");
  datagrams.pairs[0].type = rvt::QpType::kUc;
  EXPECT_THAT(Explore(datagrams, {.faults = 3, .jobs = 3}).schedules,
              testing::ElementsAre(1, 3 * 4, 3 * 4 * 4, 4 * 4 * 4));
}

TEST(Explore, FindsAPlantedBug) {
  const Mutant mutant = Mutant::kReadRetryKeepsAddress;
  EXPECT_FALSE(Explore(BuiltIn("read"), {.faults = 0, .mutant = mutant}).failing);
  const ExploreResult result = Explore(BuiltIn("read"), {.faults = 1, .mutant = mutant});
  ASSERT_TRUE(result.failing);
  EXPECT_EQ(Simulate(*result.failing, mutant).violation.value().invariant, Invariant::kExactBytes);
}

}  // namespace
}  // namespace softrvt::sim
