// Call stacks: cheap to take at every post, and turned into files and offsets only for a finding.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "check/finding.h"

namespace softrvt::check {

// Return addresses, innermost first, padded with zeros.
using CallSite = std::array<uintptr_t, 32>;

CallSite Unwind();
CallSite UnwindInterrupted();  // in a signal handler: the stack that the signal found

// The frames of the program, without the innermost ones that are softrvt's or a sanitizer's.
std::vector<Frame> Locate(const CallSite& site);

}  // namespace softrvt::check
