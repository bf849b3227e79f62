#pragma once

namespace softrvt::provider::verbs {

// Offers softrvt0 to the libibverbs that is loading us, and serves its device node.
void RegisterDevice(bool allow_untested_rdma_core);

}  // namespace softrvt::provider::verbs
