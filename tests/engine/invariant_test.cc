// Tests run with the engine's internal invariants on. These show that a broken one is noticed.
#include <gtest/gtest.h>

#include <optional>

#include "rvt/base/pool.h"
#include "rvt/base/ring.h"

namespace softrvt::rvt {
namespace {

TEST(InvariantDeathTest, ARingRefusesAnIndexThatItDoesNotHold) {
  Ring<int> ring;
  ring.Push(1);
  ring.Push(2);
  ring.PopFront();
  EXPECT_EQ(ring[1], 2);
  EXPECT_DEATH(ring[0], "broken invariant");
  EXPECT_DEATH(ring[2], "broken invariant");
}

TEST(InvariantDeathTest, APoolOutlivesItsLeases) {
  std::optional<Pool> pool(std::in_place, 1);
  const Lease lease = pool->TakeRegardless(1);
  EXPECT_DEATH(pool.reset(), "broken invariant");
}

}  // namespace
}  // namespace softrvt::rvt
