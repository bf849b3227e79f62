// The files of /proc that are a clock or a source of randomness.
#pragma once

#include <optional>

namespace softrvt::replay {

// A descriptor that reads as the job's version of that file, or a negated errno. Nothing if `path`
// is any other file.
std::optional<long> OpenStandIn(const char* path, int flags);

}  // namespace softrvt::replay
