#include "provider/link/socket_address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <cstring>

namespace softrvt::provider {
namespace {

constexpr size_t kV4Offset = 12;  // in an IPv4-mapped address

rvt::Endpoint EndpointOf(const sockaddr* address) {
  rvt::Endpoint endpoint = {rvt::IpAddress::V4(0, 0, 0, 0)};
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    std::memcpy(&endpoint.ip.bytes[kV4Offset], &v4->sin_addr, sizeof v4->sin_addr);
    endpoint.port = ntohs(v4->sin_port);
  } else {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    std::memcpy(endpoint.ip.bytes.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
    endpoint.port = ntohs(v6->sin6_port);
  }
  return endpoint;
}

}  // namespace

SocketAddress SocketAddress::Of(const rvt::Endpoint& endpoint, uint32_t scope) {
  SocketAddress address = {.v6 = {}};
  if (endpoint.ip.is_v4()) {
    address.v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
    std::memcpy(&address.v4.sin_addr, &endpoint.ip.bytes[kV4Offset], sizeof address.v4.sin_addr);
  } else {
    address.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
    std::memcpy(&address.v6.sin6_addr, endpoint.ip.bytes.data(), sizeof address.v6.sin6_addr);
    address.v6.sin6_scope_id = scope;
  }
  return address;
}

rvt::Endpoint SocketAddress::endpoint() const { return EndpointOf(&any); }

bool IsLoopback(const rvt::IpAddress& address) {
  constexpr rvt::IpAddress kV6Loopback = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return address.is_v4() ? address.bytes[kV4Offset] == IN_LOOPBACKNET : address == kV6Loopback;
}

std::string TextOf(const rvt::IpAddress& address) {
  char text[INET6_ADDRSTRLEN];
  return address.is_v4() ? inet_ntop(AF_INET, &address.bytes[kV4Offset], text, sizeof text)
                         : inet_ntop(AF_INET6, address.bytes.data(), text, sizeof text);
}

std::vector<InterfaceAddress> ListInterfaceAddresses() {
  std::vector<InterfaceAddress> addresses;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return addresses;
  for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
      addresses.push_back({EndpointOf(address).ip, entry->ifa_name});
    }
  }
  freeifaddrs(list);
  return addresses;
}

}  // namespace softrvt::provider
