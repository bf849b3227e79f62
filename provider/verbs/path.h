// The paths that QPs and address handles hold.
#pragma once

#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {

// Checks a path as Linux does, and finds where it leads. Returns 0 or an errno. It needs the lock.
int Resolve(ibv_context* context, Device& device, const ibv_ah_attr& given, Path& path);

}  // namespace softrvt::provider::verbs
