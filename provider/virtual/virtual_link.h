// The link of `run --virtual`: the simulator's network, inside one process.
#pragma once

#include <set>

#include "net/virtual/network.h"
#include "provider/link/link.h"
#include "provider/schedule/scheduler.h"

namespace softrvt::provider {

class VirtualLink final : public Link {
 public:
  VirtualLink(const rvt::IpAddress& address, Scheduler& scheduler);

  rvt::Time NextArrival() const { return network_.NextDeadline(); }

  // Whether `peer` is, or once was, in this process.
  bool Owns(const rvt::Endpoint& peer) const {
    return peer.ip == address_ && used_ports_.contains(peer.port);
  }

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override { open_ports_.erase(port); }
  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  bool Receive(PacketSink& sink) override;
  int descriptor() const override { return -1; }
  LinkCapabilities capabilities() const override {
    return {.max_packet_bytes = rvt::kMaxPacketBytes, .receive_buffer_bytes = 16 << 20};
  }

 private:
  const rvt::IpAddress address_;
  Scheduler& scheduler_;
  net::Network network_;
  const net::HostIndex host_;
  std::set<uint16_t> open_ports_;
  std::set<uint16_t> used_ports_;
  std::vector<rvt::OutgoingPacket> outgoing_;
  bool warned_ = false;
};

// Says on stderr that --virtual has no way to `peer`.
void WarnOfOutsider(const std::string& peer);

}  // namespace softrvt::provider
