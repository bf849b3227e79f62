// SIGSTOP and SIGCONT. A stop only keeps the token away, so the kernel knows nothing of it, and it
// is we who tell the parent.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>

#include "replay/guest/call.h"

namespace softrvt::replay {

// `target` is as for kill(2).
bool IsTarget(const Process& process, pid_t target);

void SetStopped(Process& process, bool stopped);

// What waitid(2) with these options says of a child among `target` that has stopped or continued.
std::optional<siginfo_t> TakeStopReport(pid_t target, int options);

}  // namespace softrvt::replay
