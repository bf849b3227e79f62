#pragma once

namespace softrvt::provider::verbs {

// Offers our devices to the libibverbs that is loading us, and serves their device nodes.
void RegisterDevice(bool allow_untested_rdma_core);

}  // namespace softrvt::provider::verbs
