// Between the engine's addresses and the kernel's.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>
#include <vector>

#include "rvt/types.h"

namespace softrvt::provider {

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;

  // `scope` is the interface that a link-local IPv6 address is on.
  static SocketAddress Of(const rvt::Endpoint& endpoint, uint32_t scope = 0);
  rvt::Endpoint endpoint() const;
  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
};

bool IsLoopback(const rvt::IpAddress& address);
std::string TextOf(const rvt::IpAddress& address);

struct InterfaceAddress {
  rvt::IpAddress address;
  std::string interface;
};
std::vector<InterfaceAddress> ListInterfaceAddresses();

}  // namespace softrvt::provider
