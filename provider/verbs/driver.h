#pragma once

#include "topology/adapter.h"

namespace softrvt::provider::verbs {

// Offers our devices to the libibverbs that is loading us, and serves their device nodes.
void RegisterDevice(const topology::Adapter& as, bool allow_untested_rdma_core);

}  // namespace softrvt::provider::verbs
