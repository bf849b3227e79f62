#include "replay/job/schedule.h"

#include <gtest/gtest.h>

#include <memory>

namespace softrvt::replay {
namespace {

class ScheduleTest : public testing::Test {
 protected:
  // Each in a process of its own.
  Thread& AddWaiter(Nanos due, uint8_t events = 0) {
    Thread& thread = *AddThread(job_, job_.processes.IndexOf(*AddProcess(job_, kNobody)), 0);
    thread.due = due;
    thread.events = events;
    return thread;
  }
  const Thread* Picked() {
    const int index = Pick(job_);
    return index == kNobody ? nullptr : &job_.threads[index];
  }

  const std::unique_ptr<Job> owner_ = std::make_unique<Job>();
  Job& job_ = *owner_;
};

TEST_F(ScheduleTest, TheClockJumpsToTheEarliestDeadline) {
  AddWaiter(9 * kSecond);
  const Thread& sooner = AddWaiter(2 * kSecond);
  EXPECT_EQ(Picked(), &sooner);
  EXPECT_EQ(job_.now, 2 * kSecond);
}

TEST_F(ScheduleTest, ADeviceGoesFirstAndThenTheLowestRank) {
  Thread &late = AddWaiter(0), &early = AddWaiter(0), &device = AddWaiter(0);
  early.rank = 1, late.rank = 2, device.rank = 3;
  device.device = true;
  EXPECT_EQ(Picked(), &device);
  device.due = kNever;
  EXPECT_EQ(Picked(), &early);
}

TEST_F(ScheduleTest, TheClockStopsAtTheLimit) {
  AddWaiter(9 * kSecond);
  job_.limit = kSecond;
  EXPECT_EQ(Picked(), nullptr);
  EXPECT_EQ(job_.now, kSecond);
}

TEST_F(ScheduleTest, ADeadlockDoesNotRunIntoTheLimit) {
  AddWaiter(kNever);
  job_.limit = kSecond;
  EXPECT_EQ(Picked(), nullptr);
  EXPECT_EQ(job_.now, 0);
}

TEST_F(ScheduleTest, ASpinnerLooksAgainBeforeTimePasses) {
  AddWaiter(kSecond);
  const Thread& spinner = AddWaiter(kNever, kMemory);
  job_.memory_changed = true;
  EXPECT_EQ(Picked(), &spinner);
  EXPECT_EQ(job_.now, 0);
}

TEST_F(ScheduleTest, PollingIsNotFutileWhileAnotherThreadSleeps) {
  job_.now = 100 * kSecond;
  job_.futility = 1'000'000'000;
  AddWaiter(job_.now + kMillisecond).futility_at_wait = job_.futility;
  EXPECT_TRUE(IsFutile(job_));
  AddWaiter(3600 * kSecond);
  EXPECT_FALSE(IsFutile(job_));
}

}  // namespace
}  // namespace softrvt::replay
