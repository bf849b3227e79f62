// Where a QP lives. Its GID names a device, and the top 16 bits of its QPN name the UDP port.
// With standard RoCEv2 the port is always 4791 and the GID alone names the process.
#pragma once

#include <vector>

#include "rvt/types.h"

namespace softrvt::provider {

class Addressing {
 public:
  struct Config {
    rvt::IpAddress own;     // the address that the link binds
    bool chosen = false;    // by the user, with --addr, --host or --devices
    uint32_t siblings = 1;  // how many devices its host has
    bool standard_roce = false;
  };
  explicit Addressing(const Config& config);

  const rvt::IpAddress& own() const { return config_.own; }
  const std::vector<rvt::IpAddress>& interfaces() const { return interfaces_; }
  bool is_chosen() const { return config_.chosen; }
  bool standard_roce() const { return config_.standard_roce; }
  void MoveTo(const rvt::IpAddress& address);

  // Whether an rdma_cm identifier on this device may have that address.
  bool Serves(const rvt::IpAddress& address) const;
  // False if the link cannot send there: another machine from loopback, or another IP version.
  bool CanReach(const rvt::IpAddress& address) const;
  bool IsOfThisMachine(const rvt::IpAddress& address) const;

  // Where the sockets behind a GID may be bound: the addresses to try in turn, and last the one to
  // assume if none has them. A device with no address of its
  // own binds 127.0.0.1 and answers to all the machine's, of which another may have chosen one.
  std::vector<rvt::IpAddress> CarriersOf(const rvt::IpAddress& gid) const;

  uint16_t PortOf(rvt::Qpn qpn) const {
    return standard_roce() ? rvt::kRocePort : static_cast<uint16_t>(rvt::Raw(qpn) >> 8);
  }

 private:
  bool NamesOneDevice(const rvt::IpAddress& address) const;

  Config config_;
  std::vector<rvt::IpAddress> interfaces_;
};

}  // namespace softrvt::provider
