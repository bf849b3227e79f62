// How much speed is left under loss. It runs in virtual time, so every machine prints the same.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "sim/run/simulate.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using rvt::Operation;
using rvt::Recovery;

struct Condition {
  const char* name;
  Recovery recovery;
  double loss = 0;
  bool narrow = false;  // 10 Gbit/s, with a queue of 64 KiB
  double least_gbit_per_second = 0;
  double most_resent = 1;
};

constexpr Condition kConditions[] = {
    {"no loss, classic", Recovery::kClassic},
    {"no loss, adaptive", Recovery::kAdaptive},
    {"1% loss, classic", Recovery::kClassic, 0.01, false, 0, 0.35},
    {"1% loss, adaptive", Recovery::kAdaptive, 0.01, false, 50, 0.35},
    {"5% loss, adaptive", Recovery::kAdaptive, 0.05, false, 10},
    {"narrow link, classic", Recovery::kClassic, 0, true, 0, 0.2},
    {"narrow link, adaptive", Recovery::kAdaptive, 0, true, 6},
};

// The first WRITE lets the ends negotiate TID RDMA.
Scenario ScenarioFor(const Condition& condition, Operation operation, bool tid, uint64_t seed) {
  Scenario scenario{.seed = seed,
                    .recovery = condition.recovery,
                    .hosts = {{.name = "a", .tid = {.enabled = tid}}, {.name = "b"}},
                    .pairs = {{}},
                    .work = {{.operation = Operation::kWrite},
                             {.at = 50us,
                              .operation = operation,
                              .count = condition.narrow ? 32U : 64U,
                              .sizes = {1 << 20}}},
                    .faults = {.loss = condition.loss}};
  if (condition.narrow) {
    scenario.links = {{.link = {.bits_per_second = 10'000'000'000, .queue_bytes = 64 << 10}}};
  }
  return scenario;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Prints one cell, and returns whether it meets the condition's targets.
bool Measure(const Condition& condition, Operation operation, bool tid, uint64_t seeds) {
  std::vector<double> goodputs, resent;
  bool sound = true;
  for (uint64_t seed = 1; seed <= (condition.loss > 0 ? seeds : 1); ++seed) {
    const Outcome outcome = Simulate(ScenarioFor(condition, operation, tid, seed));
    sound &= !outcome.violation && outcome.all_succeeded();
    goodputs.push_back(8.0 * outcome.bytes / outcome.time.count());
    resent.push_back(1.0 * outcome.retransmissions / outcome.packets);
  }
  const bool met = sound && Median(goodputs) >= condition.least_gbit_per_second &&
                   Median(resent) <= condition.most_resent;
  std::printf(" %6.2f %3.0f%%%c", Median(goodputs), 100 * Median(resent), met ? ' ' : '!');
  return met;
}

int PrintTable(uint64_t seeds) {
  std::printf(
      "Gbit/s and the share of packets resent, as the median of %llu seeds; ! misses its target.\n",
      static_cast<unsigned long long>(seeds));
  std::printf("%-22s%12s %12s %12s %12s %12s\n", "", "WRITE", "TID WRITE", "READ", "TID READ",
              "SEND");
  bool met = true;
  for (const Condition& condition : kConditions) {
    std::printf("%-22s", condition.name);
    for (const Operation operation : {Operation::kWrite, Operation::kRead}) {
      for (const bool tid : {false, true}) met &= Measure(condition, operation, tid, seeds);
    }
    met &= Measure(condition, Operation::kSend, /*tid=*/true, seeds);  // which never converts it
    std::puts("");
  }
  return met ? 0 : 1;
}

}  // namespace
}  // namespace softrvt::sim

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 10;
  if (argc <= 2 && seeds > 0) return softrvt::sim::PrintTable(seeds);
  std::fputs("usage: recovery [SEEDS]\n", stderr);
  return 2;
}
