#include "provider/device/progress_thread.h"

#include <gtest/gtest.h>

#include "provider/device/pacing.h"

namespace softrvt::provider {
namespace {

using namespace std::chrono_literals;

TEST(ProgressThread, ANapEndsByItselfAndIsProlongedOnlyNowAndThen) {
  static auto* const thread = new ProgressThread;  // it runs until the process ends
  ASSERT_EQ(thread->Start([] { return ProgressThread::Plan(); }), 0);
  rvt::Time now{1000ms};
  pollfd alarm = {thread->BeginNap(now).descriptors[0], POLLIN};
  const auto rings_within = [&](rvt::Duration limit) { return WaitForInput({&alarm, 1}, limit); };
  ASSERT_TRUE(rings_within(30s));

  thread->ProlongNap(now + kNap / 2);
  EXPECT_TRUE(rings_within(0s));

  // On a busy machine it may have rung again by the time that we look.
  bool put_off = false;
  for (int tries = 0; tries < 1000 && !put_off; ++tries) {
    thread->ProlongNap(now += kNap);
    put_off = !rings_within(0s);
  }
  EXPECT_TRUE(put_off);
  EXPECT_TRUE(rings_within(30s));
}

}  // namespace
}  // namespace softrvt::provider
