// One silent run for --fail-each, and what became of it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "check/finding.h"
#include "cli/run/runner.h"
#include "net/fault/failure.h"

namespace softrvt::cli {

// A call, and the stack from which the program makes it.
struct CallSite {
  net::Failure rule;  // that makes it fail there
  std::vector<check::Frame> frames;
};

struct Trial {
  int status = 0;
  std::string crash;                     // empty if there was none
  std::string hang;                      // likewise
  std::set<std::string> checker_errors;  // their kinds
  bool call_failed = false;
  std::vector<CallSite> sites;  // in the order of their first calls, and maybe more than once
  std::vector<std::string> last_output;
  rvt::Duration length{0};
};

// Runs the program under the checker, with `rule` added. Without one it learns the sites. No
// process outlives it. Returns nothing if the launcher is asked to stop.
std::optional<Trial> RunTrial(Runner& runner, const Request& request, topology::Settings settings,
                              const std::optional<net::Failure>& rule,
                              std::optional<rvt::Duration> patience);

}  // namespace softrvt::cli
