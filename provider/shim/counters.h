// The files under a port's counters/ and hw_counters/.
#pragma once

namespace softrvt::shim {

// Like open(), for a counter's stand-in. The file holds the value of this moment.
int OpenCounter(int at, const char* path, int flags);

}  // namespace softrvt::shim
