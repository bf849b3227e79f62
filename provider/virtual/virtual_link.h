// The link of `run --virtual`: one station on the job's shared network.
#pragma once

#include "provider/link/link.h"
#include "provider/virtual/shared_network.h"

namespace softrvt::provider {

class VirtualLink final : public Link {
 public:
  VirtualLink(replay::Api& job, SharedNetwork& network, SharedNetwork::Station station)
      : job_(job), network_(network), station_(station) {}

  rvt::Time NextArrival() const { return network_.NextArrival(station_); }

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override { network_.ClosePort(station_, port); }
  bool IsOpen(const rvt::Endpoint& endpoint) const override {
    return network_.WasEverOpen(endpoint);
  }
  void Send(std::span<const rvt::OutgoingPacket> packets) override {
    network_.Send(station_, packets);
  }
  bool Receive(PacketSink& sink) override;
  int descriptor() const override { return -1; }
  LinkCapabilities capabilities() const override {
    // Not the host's limits, so that runs repeat on any.
    return {.max_packet_bytes = rvt::kMaxPacketBytes, .receive_buffer_bytes = 16 << 20};
  }

 private:
  replay::Api& job_;
  SharedNetwork& network_;
  const SharedNetwork::Station station_;
};

}  // namespace softrvt::provider
