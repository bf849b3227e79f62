#pragma once

namespace softrvt::provider::ucma {

struct Options {
  bool never_give_up = false;
  bool virtual_time = false;
  const char* board_file = "";  // see NoticeBoard
};

// Serves /dev/infiniband/rdma_cm, the device through which librdmacm reaches the kernel.
void RegisterNode(const Options& options);

}  // namespace softrvt::provider::ucma
