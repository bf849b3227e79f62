// `softrvt conform`, and the parts of it that tests use.
#pragma once

#include <iosfwd>

#include "conformance/runner/run.h"

namespace softrvt::conformance {

// The built-in cases, or those in `files`. Throws ScriptError.
std::vector<Case> LoadCases(const std::vector<std::string>& files = {});

// `pattern` is a shell pattern for a requirement, or for any part of the case's name.
bool Matches(const Case& test, const std::string& pattern);

struct Options {
  bool list = false;
  std::vector<std::string> filters;
  std::string agent;  // HOST:PORT, or empty for our own engine
  std::string junit;
  std::vector<std::string> files;
};

// Returns the exit status: 0, 1 if a case failed, 2 if the suite could not be run.
int Conform(const Options& options, std::ostream& out, std::ostream& errors);

}  // namespace softrvt::conformance
