// The checks that stand in front of the verbs: on the lives of objects, on wake-ups, and on what is
// undefined or not portable.
#pragma once

#include "check/live/ledger.h"
#include "check/live/wakeups.h"
#include "provider/verbs/layer.h"

namespace softrvt::check {

// What the layer needs of a process.
struct LayerState {
  provider::Scheduler& scheduler;
  Reporter& reporter;
  Ledger& ledger;
  Wakeups& wakeups;
  bool poison = true;
};

// `state` lasts for good. A forked child has no checks until it gives one of its own.
void SetLayerState(const LayerState& state);

extern const provider::verbs::Layer kLayer;

}  // namespace softrvt::check
