// Where a QP lives. Its GID names the host, and the top 16 bits of its QPN name the UDP port.
// With standard RoCEv2 the port is always 4791 and the GID alone names the process.
#pragma once

#include <vector>

#include "rvt/types.h"

namespace softrvt::provider {

class Addressing {
 public:
  // `own` is the address that the link binds.
  Addressing(const rvt::IpAddress& own, bool standard_roce);

  const rvt::IpAddress& own() const { return own_; }
  bool standard_roce() const { return standard_roce_; }

  // True for loopback, the wildcard and the addresses of this host's interfaces.
  bool IsOfThisHost(const rvt::IpAddress& address) const;
  // The address that carries packets for a GID or CM address: own() for any of this host's.
  rvt::IpAddress CarrierOf(const rvt::IpAddress& address) const;
  // False if the link cannot send there: another host from loopback, or another IP version.
  bool CanReach(const rvt::IpAddress& address) const;

  uint16_t PortOf(rvt::Qpn qpn) const {
    return standard_roce_ ? rvt::kRocePort : static_cast<uint16_t>(rvt::Raw(qpn) >> 8);
  }
  rvt::Route RouteBetween(rvt::Qpn local, const rvt::IpAddress& carrier, rvt::Qpn remote) const {
    return {{own_, PortOf(local)}, {carrier, PortOf(remote)}};
  }

 private:
  rvt::IpAddress own_;
  bool standard_roce_;
  std::vector<rvt::IpAddress> interfaces_;
};

}  // namespace softrvt::provider
