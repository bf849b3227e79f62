// Turns packets into as few system calls, and as few trips through the IP stack, as it can.
#pragma once

#include <sys/socket.h>

#include "provider/link/socket_address.h"
#include "rvt/packet.h"

namespace softrvt::provider {

// How many of `packets`, from the first, one UDP_SEGMENT send can carry: they share a route and a
// size, though the last may be shorter.
size_t LengthOfRun(std::span<const rvt::OutgoingPacket> packets);

class UdpSender {
 public:
  struct Options {
    bool segmentation = true;
    size_t max_segment_bytes = 0;  // a longer packet travels alone, in IP fragments
    bool share_datagrams = false;  // see shared_datagram.h
    bool seal_ip_ids = false;      // the kernel numbers a run's packets, and the ICRC covers that
    uint32_t scope = 0;
  };
  explicit UdpSender(const Options& options) : options_(options) {}

  // Returns false if the socket reported an error, which may have left a report in its error queue.
  bool Send(int socket, std::span<const rvt::OutgoingPacket> packets);

 private:
  static constexpr size_t kMaxMessages = 64;
  static constexpr size_t kMaxPackets = 256;

  struct Message {
    std::span<const rvt::OutgoingPacket> packets;
    SocketAddress destination;
    alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(uint16_t)) + CMSG_SPACE(sizeof(int))] = {};
  };

  rvt::Bytes OneDatagram(std::span<const rvt::OutgoingPacket> packets) const;  // or nothing
  bool SendRuns(int socket, std::span<const rvt::OutgoingPacket> packets);
  size_t Prepare(std::span<const rvt::OutgoingPacket> packets, bool segment);
  void ToggleIpIds(size_t messages);

  Options options_;
  std::array<Message, kMaxMessages> messages_;
  std::array<mmsghdr, kMaxMessages> headers_;
  std::array<iovec, kMaxPackets> pieces_;
};

}  // namespace softrvt::provider
