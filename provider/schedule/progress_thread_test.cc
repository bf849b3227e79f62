#include "provider/schedule/progress_thread.h"

#include <gtest/gtest.h>

#include "provider/schedule/poll_watch.h"

namespace softrvt::provider {
namespace {

using namespace std::chrono_literals;

TEST(ProgressThread, ANapEndsByItselfAndIsProlongedOnlyNowAndThen) {
  static auto* const thread = new ProgressThread;  // it runs until the process ends
  ASSERT_EQ(thread->Start([] { return Wait(); }), 0);
  rvt::Time now{1000ms};
  const Wait nap = thread->BeginNap(now);
  const auto rings_within = [&](rvt::Duration limit) { return Wait(nap).Run(limit); };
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
