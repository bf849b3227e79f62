// Reads datagrams in batches, and splits those that UDP_GRO has joined.
#pragma once

#include <sys/socket.h>

#include "provider/link/link.h"
#include "provider/link/socket_address.h"

namespace softrvt::provider {

class UdpReceiver {
 public:
  explicit UdpReceiver(bool splits_shared);  // see shared_datagram.h

  // One read of the socket bound to `local`. The packets stay valid until the next call. If there
  // are none, errno says why.
  std::span<const rvt::IncomingPacket> Read(int socket, const rvt::Endpoint& local);

  struct Unreachable {
    rvt::Route route;
    rvt::Bytes start;
  };
  // The next report of a closed port in the socket's error queue. Other reports are discarded.
  std::optional<Unreachable> ReadUnreachable(int socket, const rvt::Endpoint& local);

 private:
  static constexpr size_t kSlots = 32;
  static constexpr size_t kSlotBytes = (64 << 10) + 64;  // staggered across the cache's sets

  struct Slot {
    SocketAddress source;
    iovec buffer;
    alignas(cmsghdr) uint8_t control[2 * CMSG_SPACE(sizeof(int))];  // UDP_GRO and the traffic class
  };

  void Reset(size_t slot);
  void AddDatagram(rvt::Bytes datagram, const rvt::Route& route);

  const bool splits_shared_;
  std::unique_ptr<uint8_t[]> memory_;  // pages that no datagram reaches are never touched
  std::array<Slot, kSlots> slots_;
  std::array<mmsghdr, kSlots> headers_;
  std::vector<rvt::IncomingPacket> packets_;
  size_t slots_to_offer_ = 1;
};

}  // namespace softrvt::provider
