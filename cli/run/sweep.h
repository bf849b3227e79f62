// `softrvt run --seeds`.
#pragma once

#include "cli/run/runner.h"

namespace softrvt::cli {

// Runs seeds until one fails, and says how to repeat the lowest that does. Returns the exit status.
int Sweep(Runner& runner, const Request& request, const topology::Settings& settings);

}  // namespace softrvt::cli
