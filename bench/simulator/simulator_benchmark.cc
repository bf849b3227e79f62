// How fast the simulator searches. 10,000 seeds should take well under a minute on two cores.
#include <benchmark/benchmark.h>

#include "sim/search/sweep.h"

namespace softrvt::sim {
namespace {

void SweepTenThousandSeeds(benchmark::State& state) {
  SweepResult result;
  for (auto _ : state) {
    result = Sweep(RandomScenario,
                   {.first = 1, .last = 10'000, .jobs = static_cast<unsigned>(state.range(0))});
    if (!result.failures.empty()) state.SkipWithError("an invariant broke");
  }
  const auto rate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["seeds"] = benchmark::Counter(result.seeds, rate);
  state.counters["packets"] = benchmark::Counter(result.packets, rate);
}
BENCHMARK(SweepTenThousandSeeds)
    ->ArgName("jobs")
    ->Arg(1)
    ->Arg(2)
    ->MeasureProcessCPUTime()
    ->UseRealTime()
    ->Unit(benchmark::kSecond);

}  // namespace
}  // namespace softrvt::sim

BENCHMARK_MAIN();
