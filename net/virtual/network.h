// A network in virtual time. Its driver owns the clock:
//
//   network.Send(host, batch.packets(), now);
//   now = std::min(network.NextDeadline(), engine.NextDeadline());
//   engine.Receive(network.Deliver(host, now));
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "net/fault/injector.h"

namespace softrvt::net {

using HostIndex = uint32_t;

// One direction between two hosts. It never reorders; only faults do.
struct Link {
  rvt::Duration delay = std::chrono::microseconds(2);
  rvt::Duration jitter{0};                     // up to this much more delay
  uint64_t bits_per_second = 100'000'000'000;  // 0 for no limit
  uint64_t queue_bytes = 0;                    // of packets waiting for the wire; 0 for no limit
  uint32_t mtu = 0;                            // larger IP packets vanish; 0 for no limit
  friend bool operator==(const Link&, const Link&) = default;
};

enum class Loss : uint8_t { kQueueFull, kPartition, kTooBig, kPortDown };
const char* Name(Loss loss);  // "queue-full"

// A time in which a host sends nothing to `peer`, not even a farewell. With no peer, its port is
// down, and nothing leaves or arrives.
struct Outage {
  rvt::Time start;
  rvt::Time end;
  std::optional<HostIndex> peer;
};

class NetworkListener {
 public:
  virtual ~NetworkListener() = default;
  // For every packet sent, as FaultListener::OnFault.
  virtual void OnFault(HostIndex /*from*/, const rvt::OutgoingPacket&, const Fault&) {}
  // The injector let it go, and the network then lost it.
  virtual void OnLost(HostIndex /*from*/, const rvt::OutgoingPacket&, Loss) {}
  virtual void OnLaunched(HostIndex /*from*/, const rvt::OutgoingPacket&, rvt::Time /*arrival*/) {}
  virtual void OnDelivered(HostIndex /*from*/, const rvt::OutgoingPacket&) {}
};

class Network {
 public:
  Network();
  ~Network();

  void AddListener(NetworkListener& listener) { listeners_.push_back(&listener); }

  // Hosts are numbered from 0. A packet for an address that no host has returns to its sender's
  // host, so one host is enough to carry a process's QPs.
  HostIndex AddHost(const rvt::IpAddress& address, FaultPlan plan);
  void SetLink(HostIndex from, HostIndex to, const Link& link);
  void AddPartition(HostIndex from, HostIndex to, rvt::Time start, rvt::Time end);  // one way
  void AddOutage(HostIndex host, const Outage& outage);

  void Send(HostIndex from, std::span<rvt::OutgoingPacket> packets, rvt::Time now);
  // What has reached the host by `now`, oldest first. Valid until the next Deliver.
  std::span<const rvt::IncomingPacket> Deliver(HostIndex to, rvt::Time now);
  // Puts on their links the held packets that are due. Deliver does this too.
  void Advance(rvt::Time now);
  void OnTimeout(rvt::Time now);  // ends every Action::kHoldUntilTimeout

  rvt::Time NextArrival(HostIndex to) const;
  rvt::Time NextRelease() const;   // of a held packet
  rvt::Time NextDeadline() const;  // the earliest of all those; kNever if the network is empty
  const Injector& injector(HostIndex host) const;

 private:
  struct Flight {
    rvt::Time arrival;
    std::vector<uint8_t> bytes;
    rvt::Route route;
    rvt::PacketTag tag;
  };
  struct Wire;
  struct Port;

  Wire& WireBetween(HostIndex from, HostIndex to);
  void Launch(HostIndex from, const rvt::OutgoingPacket& packet, rvt::Time now);
  void Lose(HostIndex from, const rvt::OutgoingPacket& packet, Loss loss);

  std::vector<NetworkListener*> listeners_;
  std::vector<std::unique_ptr<Port>> ports_;
  std::vector<std::vector<uint8_t>> delivered_bytes_;
  std::vector<std::vector<uint8_t>> spare_bytes_;
  std::vector<rvt::IncomingPacket> delivered_;
};

}  // namespace softrvt::net
