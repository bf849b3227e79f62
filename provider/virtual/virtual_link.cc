#include "provider/virtual/virtual_link.h"

#include <cerrno>
#include <utility>

#include "provider/link/socket_address.h"
#include "provider/log.h"

namespace softrvt::provider {
namespace {

constexpr uint32_t kFirstFreePort = 33024, kFreePorts = 28000;  // much as the kernel picks
// Nothing leaves the network while the clock stands still, and UC and UD have no window.
constexpr uint64_t kQueueBytes = 256 << 20;

}  // namespace

void WarnOfOutsider(const std::string& peer) {
  Warn("%s is in another process. With --virtual, both ends of a connection must be in one.",
       peer.c_str());
}

VirtualLink::VirtualLink(const rvt::IpAddress& address, Scheduler& scheduler)
    : address_(address), scheduler_(scheduler), host_(network_.AddHost(address, {})) {
  network_.SetLink(host_, host_, {.queue_bytes = kQueueBytes});
}

int VirtualLink::OpenPort(uint16_t port) {
  if (port == 0) {
    const uint32_t start = scheduler_.Random() % kFreePorts;
    for (uint32_t i = 0; i < kFreePorts && (port == 0 || open_ports_.contains(port)); ++i) {
      port = kFirstFreePort + (start + i) % kFreePorts;
    }
  }
  used_ports_.insert(port);
  return open_ports_.insert(port).second ? port : -EADDRINUSE;
}

void VirtualLink::Send(std::span<const rvt::OutgoingPacket> packets) {
  outgoing_.assign(packets.begin(), packets.end());
  network_.Send(host_, outgoing_, scheduler_.Now());
}

bool VirtualLink::Receive(PacketSink& sink) {
  const std::span<const rvt::IncomingPacket> arrived = network_.Deliver(host_, scheduler_.Now());
  for (const rvt::IncomingPacket& packet : arrived) {
    const rvt::Endpoint& peer = packet.route.destination;
    if (peer.ip == address_ && open_ports_.contains(peer.port)) {
      sink.OnPackets({&packet, 1});
      continue;
    }
    if (!Owns(peer) && !std::exchange(warned_, true)) {
      WarnOfOutsider("whatever listens at " + TextOf(peer.ip) + " port " +
                     std::to_string(peer.port));
    }
    sink.OnUnreachable(packet.route, packet.bytes);
  }
  return !arrived.empty();
}

}  // namespace softrvt::provider
