#include "check/live/reporter.h"

#include <unistd.h>

namespace softrvt::check {

void Reporter::Report(Finding finding, std::initializer_list<Evidence> evidence,
                      const CallSite* place) {
  for (const Evidence& each : evidence) place = place != nullptr ? place : each.site;
  if (!Wants(finding.kind) || !reported_.emplace(finding.kind, place).second) return;
  finding.pid = getpid();
  for (const auto& [event, site] : evidence) {
    if (site != nullptr) finding.stacks.push_back({event, Locate(*site)});
  }
  publish_(finding);
}

}  // namespace softrvt::check
