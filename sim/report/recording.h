// Writes a run's trace and packet capture.
#pragma once

#include "sim/run/simulate.h"
#include "trace/sink.h"

namespace softrvt::sim {

// Simulate(), into either sink that is not null.
Outcome SimulateAndRecord(const Scenario& scenario, rvt::Mutant mutant, trace::Sink* trace,
                          trace::Sink* pcap);

}  // namespace softrvt::sim
