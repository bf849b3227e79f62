// The calls that the vDSO offers too.
#pragma once

#include <sys/time.h>

#include <ctime>

namespace softrvt::replay {

long GetClock(clockid_t clock, timespec* time);
long GetTimeOfDay(timeval* time, struct timezone* zone);
long GetSeconds(time_t* seconds);
long GetProcessor(unsigned* processor, unsigned* node);

}  // namespace softrvt::replay
