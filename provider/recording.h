#pragma once

#include "provider/process/process.h"
#include "topology/settings.h"

namespace softrvt::provider {

// Counts, captures and traces the process's devices, as far as the settings ask.
void StartRecording(Process& process, const topology::Settings& settings);

}  // namespace softrvt::provider
