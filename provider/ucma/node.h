#pragma once

namespace softrvt::provider::ucma {

// Serves /dev/infiniband/rdma_cm, the device through which librdmacm reaches the kernel.
void RegisterNode(bool never_give_up);

}  // namespace softrvt::provider::ucma
