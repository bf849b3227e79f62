// Call stacks: cheap to take at every post, and turned into files and offsets only for a finding.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "check/finding.h"

namespace softrvt::check {

// Return addresses, innermost first, padded with zeros.
using CallSite = std::array<uintptr_t, 24>;

// Keeps one copy of each stack, so that equal stacks are equal pointers.
class CallSites {
 public:
  const CallSite* Here();

 private:
  std::set<CallSite> known_;
};

// The frames of the program, without the innermost ones that are the provider's own.
std::vector<Frame> Locate(const CallSite& site);

}  // namespace softrvt::check
