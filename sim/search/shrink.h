#pragma once

#include "sim/run/simulate.h"

namespace softrvt::sim {

// Takes a scenario that breaks an invariant, and returns a small one that breaks the same. Its
// faults are a list of rules. It is minimal in that no one request, rule or setting can go, unless
// the search first used up its allowance of simulated packets.
Scenario Shrink(Scenario failing, rvt::Mutant mutant);

}  // namespace softrvt::sim
