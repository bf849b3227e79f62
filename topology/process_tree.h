// Processes, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace softrvt::topology {

// `root` first. The PID that a shell knows is often the launcher's, or a script's.
std::vector<pid_t> WithDescendants(pid_t root);

// Where this process stands below `root`: a hash of its own and each ancestor's rank by age among
// their living siblings. Unlike a PID, it is the same when the job is run again. 0 for `root`.
uint64_t PlaceInTree(pid_t root);

}  // namespace softrvt::topology
