// Prints the traces of the first 1000 seeds of `random`. Every build must print the same.
#include "sim/report/recording.h"

int main() {
  using namespace softrvt;
  trace::FileSink out("/dev/stdout");
  for (uint64_t seed = 1; seed <= 1000; ++seed) {
    sim::SimulateAndRecord(sim::RandomScenario(seed), rvt::Mutant::kNone, &out, nullptr);
  }
  return out.Close() ? 0 : 1;
}
