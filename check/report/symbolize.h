#pragma once

#include "check/finding.h"

namespace softrvt::check {

// Fills in functions and source lines with addr2line, adds a frame for each inlined call, and ends
// each stack at main. A frame stays as it is if addr2line is missing or knows nothing of it.
// It starts processes, so it belongs in the launcher and not in the checked program.
void Symbolize(Finding& finding);

}  // namespace softrvt::check
