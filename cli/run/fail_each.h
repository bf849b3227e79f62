// --fail-each: runs the program once for each call stack of its set-up and posting calls, with the
// call failing there.
#pragma once

#include "cli/run/runner.h"

namespace softrvt::cli {

// Returns what is wrong with the other options, or "".
std::string FindConflictWithFailEach(const Request& request, const topology::Settings& settings);

// Returns the launcher's exit status.
int FailEach(Runner& runner, const Request& request, const topology::Settings& settings);

}  // namespace softrvt::cli
