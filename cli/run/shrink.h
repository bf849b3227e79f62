// Trades the random faults of a failing run for as few aimed ones as fail it too.
#pragma once

#include "cli/run/runner.h"

namespace softrvt::cli {

// Prints the shorter command, or that there is none. `status` is what the run exits with.
void Shrink(Runner& runner, const Request& request, const topology::Settings& settings, int status);

}  // namespace softrvt::cli
