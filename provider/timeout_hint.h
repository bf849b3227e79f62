#pragma once

#include "provider/process/process.h"
#include "topology/job.h"

namespace softrvt::provider {

// If lost packets make the process spend much of its life in ACK timeouts, it says so as it exits,
// unless another of the job's has. `job` lasts until then.
void HintAtTimeouts(Process& process, topology::Job& job, rvt::Duration min_ack_timeout);

}  // namespace softrvt::provider
