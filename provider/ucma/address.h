// The socket addresses of rdma_cm, and the device's own names.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>
#include <vector>

#include "rvt/types.h"

namespace softrvt::provider::ucma {

struct Address {
  sa_family_t family = AF_UNSPEC;
  rvt::IpAddress ip;
  uint16_t port = 0;
  uint32_t scope = 0;

  static Address Of(const rvt::IpAddress& ip, uint16_t port);
  static Address Wildcard(sa_family_t family);
  // The ABI keeps either kind in a sockaddr_in6. Empty for any other family.
  static std::optional<Address> Load(const sockaddr_in6& from);
  sockaddr_in6 Store() const;

  bool is_wildcard() const;
};

// What the program sees in sysfs. librdmacm finds the device by its GUID.
struct Identity {
  static Identity Read(const std::string& device);
  uint8_t IndexOf(const rvt::IpAddress& gid) const;  // 0 if it is not in the table

  uint64_t guid = 0;
  std::vector<rvt::IpAddress> gids;
};

}  // namespace softrvt::provider::ucma
