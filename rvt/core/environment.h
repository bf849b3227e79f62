#pragma once

#include "rvt/base/event_stream.h"
#include "rvt/base/timer.h"
#include "rvt/config.h"
#include "rvt/host.h"

namespace softrvt::rvt {

// What every part of one engine shares.
struct Environment {
  const Config config;
  Host& host;
  Clock clock;
  EventStream events;
  Time hurry_until;         // peers have stalled, so shared budgets are written off sooner (RC-99)
  uint32_t long_holds = 0;  // so far, by Config::first_completions_delay
  Served served;

  bool Planted(Mutant mutant) const { return kMutantsLinked && config.mutant == mutant; }
};

}  // namespace softrvt::rvt
