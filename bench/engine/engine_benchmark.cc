// The engine alone: both ends on one thread with no socket, the ICRC computed and checked.
//
//   bazel run //bench/engine
#include <benchmark/benchmark.h>

#include "tests/engine/pair.h"

namespace softrvt::rvt::testing {
namespace {

constexpr uint32_t kMiB = 1 << 20;

void Transfer(benchmark::State& state, Operation operation, uint32_t bytes, int depth, bool tid) {
  Pair pair({.tid = {.enabled = tid}, .mtu = 4096});
  const Pair::Qps qps = pair.Connect();
  pair.Negotiate(qps);
  std::vector<Completion> completions(depth);
  for (auto _ : state) {
    for (int i = 0; i < depth; ++i) pair.Post(qps.a, operation, bytes);
    pair.Settle();
    pair.sent.clear();
    if (pair.a.engine.PollCq(*pair.a.cq, completions) != completions.size() ||
        completions.back().status != WcStatus::kSuccess) {
      return state.SkipWithError("the transfer failed");
    }
  }
  state.SetItemsProcessed(state.iterations() * depth);
  state.SetBytesProcessed(state.iterations() * depth * bytes);
}

BENCHMARK_CAPTURE(Transfer, tid_write_1m, Operation::kWrite, kMiB, 1, true);
BENCHMARK_CAPTURE(Transfer, write_1m, Operation::kWrite, kMiB, 1, false);
BENCHMARK_CAPTURE(Transfer, tid_read_1m, Operation::kRead, kMiB, 1, true);
BENCHMARK_CAPTURE(Transfer, read_1m, Operation::kRead, kMiB, 1, false);
BENCHMARK_CAPTURE(Transfer, write_64, Operation::kWrite, 64, 1, true);
BENCHMARK_CAPTURE(Transfer, write_64_by_32, Operation::kWrite, 64, 32, true);
BENCHMARK_CAPTURE(Transfer, fetch_add_by_16, Operation::kFetchAdd, 8, 16, true);

}  // namespace
}  // namespace softrvt::rvt::testing

BENCHMARK_MAIN();
