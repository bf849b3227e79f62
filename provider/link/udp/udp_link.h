#pragma once

#include <memory>

#include "provider/link/link.h"

namespace softrvt::provider {

struct UdpOptions {
  rvt::IpAddress address = rvt::IpAddress::V4(127, 0, 0, 1);
  int receive_buffer_bytes = 4 << 20;  // asked of SO_RCVBUF; net.core.rmem_max caps it
  bool offloads = true;                // UDP_SEGMENT and UDP_GRO, where the kernel has them
  bool standard_roce = false;          // keeps the IP header as the ICRC assumes it
  const char* name = "udp";            // of the --link that it serves
};

// One UDP socket for each port. Null, with errno set, if the address cannot be bound.
std::unique_ptr<Link> MakeUdpLink(const UdpOptions& options);

}  // namespace softrvt::provider
