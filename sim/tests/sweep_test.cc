// Seeds 1..10000 of `random`, in parts that Bazel runs as shards.
#include "sim/search/sweep.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "sim/report/report.h"

namespace softrvt::sim {
namespace {

constexpr uint64_t kSeeds = 10'000;
constexpr uint64_t kParts = 4;

class SweepTest : public testing::TestWithParam<uint64_t> {};

// Among much else, this covers RC-13, RC-57, RC-92, RC-93, TID-86 and TID-92.
TEST_P(SweepTest, HoldsEveryInvariantAndReachesEveryPath) {
  const SweepResult result =
      Sweep(RandomScenario, {.first = 1, .last = kSeeds, .shard = GetParam(), .shards = kParts});
  ASSERT_TRUE(result.failures.empty())
      << Describe(result) << "To shrink it: softrvt sim --seed " << result.failures.begin()->first;
  EXPECT_EQ(result.seeds, kSeeds / kParts);
  // Failures are cheap to excuse, so a workload full of them would prove little.
  EXPECT_GE(result.all_succeeded * 100, result.seeds * 80);
  for (int mark = 0; mark < rvt::kMarks; ++mark) {
    EXPECT_GT(result.seeds_reaching[mark], 0) << Name(static_cast<rvt::Mark>(mark));
  }
}

TEST(Random, UsesXrc) {
  int seeds = 0;
  for (uint64_t seed = 1; seed <= 500; ++seed) {
    seeds += std::ranges::count(RandomScenario(seed).pairs, rvt::QpType::kXrc, &PairSpec::type) > 0;
  }
  EXPECT_GE(seeds, 25);
}

INSTANTIATE_TEST_SUITE_P(Random, SweepTest, testing::Range(uint64_t{0}, kParts));

}  // namespace
}  // namespace softrvt::sim
