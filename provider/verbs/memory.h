// What the ways of registering memory have in common.
#pragma once

#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {

int CheckRights(rvt::Access access);  // returns 0 or an errno

// `region` has been checked. Null, with errno set, on failure.
Mr* MakeMr(ibv_pd* pd, const rvt::MrAttributes& region);

}  // namespace softrvt::provider::verbs
