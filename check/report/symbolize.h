#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/finding.h"

namespace softrvt::check {

// It starts processes, so it belongs in the launcher and not in the checked program.
class Symbolizer {
 public:
  // By offset: the function there, and then each one that it was inlined into.
  using Calls = std::map<uint64_t, std::vector<Frame>>;

  // Fills in functions and source lines with binutils, adds a frame for each inlined call, and ends
  // each stack at main. A frame stays as it is if addr2line is missing or knows nothing of it.
  void Symbolize(Finding& finding);

 private:
  std::map<std::string, Calls> known_;  // by module
};

}  // namespace softrvt::check
