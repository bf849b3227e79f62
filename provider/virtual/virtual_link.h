// The link of `run --virtual`: the simulator's network and a clock, inside one process.
#pragma once

#include <functional>
#include <set>

#include "net/fault/random.h"
#include "net/virtual/network.h"
#include "provider/link/link.h"

namespace softrvt::provider {

class VirtualLink final : public Link {
 public:
  VirtualLink(const rvt::IpAddress& address, uint64_t seed);

  // The clock moves only when it is told to.
  void AdvanceTo(rvt::Time time) { now_ = std::max(now_, time); }
  rvt::Time NextArrival() const { return network_.NextDeadline(); }
  void SetIdleHandler(std::function<void()> handler) { on_idle_ = std::move(handler); }

  // Whether `peer` is, or once was, in this process.
  bool Owns(const rvt::Endpoint& peer) const {
    return peer.ip == address_ && used_ports_.contains(peer.port);
  }

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override { open_ports_.erase(port); }
  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  bool Receive(PacketSink& sink) override;
  int descriptor() const override { return -1; }
  size_t max_packet_bytes() const override { return rvt::kMaxPacketBytes; }
  size_t receive_buffer_bytes() const override { return 16 << 20; }  // fixed, so that runs repeat
  rvt::Time Now() override { return now_; }
  uint64_t Random() override { return random_.Next(); }
  void OnIdle(rvt::Time) override { on_idle_(); }

 private:
  const rvt::IpAddress address_;
  net::Random random_;
  net::Network network_;
  const net::HostIndex host_;
  rvt::Time now_;
  std::function<void()> on_idle_ = [] {};
  std::set<uint16_t> open_ports_;
  std::set<uint16_t> used_ports_;
  std::vector<rvt::OutgoingPacket> outgoing_;
  bool warned_ = false;
};

// Says on stderr that --virtual has no way to `peer`.
void WarnOfOutsider(const std::string& peer);

}  // namespace softrvt::provider
