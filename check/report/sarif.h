// SARIF 2.1.0, which code scanning services read.
#pragma once

#include <span>
#include <string>

#include "check/finding.h"

namespace softrvt::check {

bool IsSarifPath(const std::string& path);

// Adds to the log in this file, or begins one. Runs that share the file take turns. Returns what
// went wrong, or "". A file that holds anything else is left as it is.
std::string AddToSarif(const std::string& path, std::span<const Finding> findings);

}  // namespace softrvt::check
