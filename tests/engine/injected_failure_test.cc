// SendRequest::fail_with, and what follows from it at both ends.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "tests/engine/pair.h"

namespace softrvt::rvt::testing {
namespace {

using enum WcStatus;
using Statuses = std::vector<WcStatus>;

constexpr uint32_t kLength = 256 << 10;  // enough for TID RDMA

// Three WRITEs of ones, side by side, of which the second is unsignaled and is to fail.
Statuses WriteThree(Pair& pair, Qp& qp, WcStatus status) {
  std::ranges::fill(pair.a.memory, 1);
  std::ranges::fill(pair.b.memory, 0);
  const Sge sge = pair.a.At(0, kLength);
  for (uint64_t i = 0; i < 3; ++i) {
    EXPECT_EQ(pair.a.engine.PostSend(qp, {.operation = Operation::kWrite,
                                          .signaled = i != 1,
                                          .fail_with = i == 1 ? status : kSuccess,
                                          .sges = {&sge, 1},
                                          .remote_address = i * kLength,
                                          .rkey = pair.b.key}),
              Status::kOk);
  }
  pair.RunFor(std::chrono::seconds(1));
  EXPECT_EQ(std::ranges::count(pair.b.memory, 1), kLength);
  EXPECT_EQ(pair.a.engine.usage().mr_references, 0U);
  Statuses statuses;
  for (const Completion& completion : pair.a.Poll()) statuses.push_back(completion.status);
  return statuses;
}

TEST(InjectedFailure, RC_76_FailsInItsTurnAndFlushesTheRest) {
  Pair pair;
  const Pair::Qps qps = pair.Connect();
  pair.Negotiate(qps);
  EXPECT_EQ(WriteThree(pair, qps.a, kRetryExceeded),
            (Statuses{kSuccess, kRetryExceeded, kFlushed}));
  EXPECT_EQ(pair.a.engine.QueryQp(qps.a).state, QpState::kError);
  EXPECT_EQ(pair.b.engine.QueryQp(qps.b).state, QpState::kRts);
}

TEST(InjectedFailure, RC_68_AnAccessErrorFailsThePeerToo) {
  Pair pair;
  const Pair::Qps qps = pair.Connect();
  pair.Negotiate(qps);
  EXPECT_EQ(WriteThree(pair, qps.a, kRemoteAccess), (Statuses{kSuccess, kRemoteAccess, kFlushed}));
  EXPECT_EQ(pair.b.engine.QueryQp(qps.b).state, QpState::kError);
  EXPECT_EQ(pair.b.async_events, std::vector{AsyncEvent::kQpAccessError});
}

TEST(InjectedFailure, TakesAUcQpToSqe) {
  Pair pair;
  const Pair::Qps qps = pair.Connect(QpType::kUc);
  EXPECT_EQ(WriteThree(pair, qps.a, kGeneral), (Statuses{kSuccess, kGeneral, kFlushed}));
  EXPECT_EQ(pair.a.engine.QueryQp(qps.a).state, QpState::kSqe);
}

}  // namespace
}  // namespace softrvt::rvt::testing
