#include "provider/ucma/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "provider/link/socket_address.h"
#include "rvt/wire/bytes.h"

namespace softrvt::provider::ucma {
namespace {

// Reads one of the device's files of hexadecimal groups, as the end of an IPv6 address.
std::optional<rvt::IpAddress> ReadGroups(const std::string& name, const std::string& start) {
  const char* root = getenv("SYSFS_PATH");
  if (!root) return std::nullopt;
  FILE* file = fopen((root + ("/class/infiniband/" + name)).c_str(), "re");
  if (!file) return std::nullopt;
  char text[40] = "";
  rvt::IpAddress value;
  const bool valid = fscanf(file, "%39s", text) == 1 &&
                     inet_pton(AF_INET6, (start + text).c_str(), value.bytes.data()) == 1;
  fclose(file);
  return valid ? std::optional(value) : std::nullopt;
}

}  // namespace

Address Address::Of(const rvt::IpAddress& ip, uint16_t port) {
  return {static_cast<sa_family_t>(ip.is_v4() ? AF_INET : AF_INET6), ip, port};
}

Address Address::Wildcard(sa_family_t family) {
  return Of(family == AF_INET ? rvt::IpAddress::V4(0, 0, 0, 0) : rvt::IpAddress{}, 0);
}

std::optional<Address> Address::Load(const sockaddr_in6& from) {
  if (from.sin6_family != AF_INET && from.sin6_family != AF_INET6) return std::nullopt;
  const rvt::Endpoint endpoint = SocketAddress{.v6 = from}.endpoint();
  return Address{from.sin6_family, endpoint.ip, endpoint.port, from.sin6_scope_id};
}

sockaddr_in6 Address::Store() const {
  sockaddr_in6 to = {.sin6_family = family, .sin6_port = htons(port)};
  if (family == AF_INET) {
    std::memcpy(&to.sin6_flowinfo, &ip.bytes[12], sizeof(in_addr));  // where sin_addr is
  } else {
    std::memcpy(&to.sin6_addr, ip.bytes.data(), sizeof(in6_addr));
    to.sin6_scope_id = scope;
  }
  return to;
}

bool Address::is_wildcard() const { return ip == Wildcard(family).ip; }

Identity Identity::Read(const std::string& device) {
  Identity identity;
  if (const auto guid = ReadGroups(device + "/node_guid", "::"))
    identity.guid = rvt::Load64(&guid->bytes[8]);
  while (const auto gid =
             ReadGroups(device + "/ports/1/gids/" + std::to_string(identity.gids.size()), "")) {
    identity.gids.push_back(*gid);
  }
  return identity;
}

uint8_t Identity::IndexOf(const rvt::IpAddress& gid) const {
  const auto found = std::ranges::find(gids, gid);
  return found == gids.end() ? 0 : found - gids.begin();
}

}  // namespace softrvt::provider::ucma
