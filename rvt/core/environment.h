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

  bool Planted(Mutant mutant) const { return kMutantsLinked && config.mutant == mutant; }
};

}  // namespace softrvt::rvt
