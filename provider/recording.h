#pragma once

#include "provider/process/process.h"
#include "topology/settings.h"

namespace softrvt::provider {

// Counts, captures and traces the process's devices, as far as the settings ask.
// In virtual time, `namesakes` processes of the same name have used a device before this one.
void StartRecording(Process& process, const topology::Settings& settings, int namesakes = 0);

}  // namespace softrvt::provider
