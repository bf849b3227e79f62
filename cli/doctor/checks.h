// What `softrvt doctor` looks at.
#pragma once

#include <string>
#include <vector>

namespace softrvt::cli {

struct Diagnosis {
  enum class Verdict { kOk, kWarning, kFailed };

  Verdict verdict;
  std::string finding;
  std::string remedy;
};

struct Check {
  const char* subject;
  Diagnosis (*run)();  // may throw, which counts as a failure
};

std::vector<Check> AllChecks();

}  // namespace softrvt::cli
