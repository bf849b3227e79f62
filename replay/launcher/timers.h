#pragma once

#include "replay/job/job.h"

namespace softrvt::replay {

// Sends the signals of the alarms and POSIX timers that are due, and counts timerfds' expirations.
void RingTimers(Job& job);

}  // namespace softrvt::replay
