#pragma once

#include <iosfwd>

#include "conformance/runner/run.h"

namespace softrvt::conformance {

struct Result {
  const Case* test = nullptr;
  Outcome outcome;
  std::chrono::duration<double> elapsed{};
};

void PrintList(const std::vector<Case>& cases, std::ostream& out);
void PrintMismatch(const Result& result, std::ostream& out);  // nothing, if there was none
void PrintRequirements(const std::vector<Result>& results, std::ostream& out);
void WriteJunit(const std::vector<Result>& results, std::ostream& out);

}  // namespace softrvt::conformance
