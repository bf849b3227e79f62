// Files of the generated tree that an ordinary user cannot make: device nodes, and attributes whose
// text is worked out when they are read. Each is a socket's inode with a mode of its own. Opening
// one fails with ENXIO, by whatever path it was reached, and then the shim takes over.
#pragma once

#include <sys/stat.h>

namespace softrvt::topology {

inline constexpr mode_t kNodeStandIn = S_IFSOCK | S_ISVTX | 0666;
inline constexpr mode_t kCounterStandIn = S_IFSOCK | S_ISVTX | 0444;

}  // namespace softrvt::topology
