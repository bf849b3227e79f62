#include "provider/virtual/virtual_link.h"

#include <cerrno>

namespace softrvt::provider {

int VirtualLink::OpenPort(uint16_t port) {
  if (port != 0) return network_.OpenPort(station_, port) ? port : -EADDRINUSE;
  constexpr uint64_t kFirstFreePort = 33024, kFreePorts = 28000;  // much as the kernel picks
  const uint64_t start = job_.Random() % kFreePorts;
  for (uint64_t i = 0; i < kFreePorts; ++i) {
    port = kFirstFreePort + (start + i) % kFreePorts;
    if (network_.OpenPort(station_, port)) return port;
  }
  return -EADDRINUSE;
}

bool VirtualLink::Receive(PacketSink& sink) {
  constexpr int kMostAtOnce = 64;
  int count = 0;
  for (SharedNetwork::Parcel* parcel; count < kMostAtOnce && (parcel = network_.Take(station_));
       ++count) {
    if (parcel->returned) {
      sink.OnUnreachable(parcel->route, parcel->bytes());
    } else if (network_.IsOpenAt(station_, parcel->route.destination)) {
      const rvt::IncomingPacket packet = {parcel->bytes(), parcel->route};
      sink.OnPackets({&packet, 1});
    } else {
      network_.Return(*parcel);
    }
    network_.Release(*parcel);
  }
  return count > 0;
}

}  // namespace softrvt::provider
