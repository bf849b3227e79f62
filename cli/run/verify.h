// `softrvt run --virtual --verify`.
#pragma once

#include "cli/run/runner.h"

namespace softrvt::cli {

inline constexpr int kExitDiffers = 68;

// Runs the job twice, and shows the first run's output and the first difference, if there is one.
Ending Verify(Runner& runner, const Request& request, const topology::Settings& settings,
              int slot = -1);

}  // namespace softrvt::cli
