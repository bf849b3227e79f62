// An ACK and the one packet after it can share a plain datagram, which the kernel carries faster
// than two segments. An ACK has one length, so the receiver knows where to cut. Standard RoCEv2
// does not allow this.
#pragma once

#include "rvt/packet.h"
#include "rvt/wire/header.h"

namespace softrvt::provider {

inline constexpr size_t kAckBytes = 20;

inline bool StartsWithAck(rvt::Bytes bytes) {
  return bytes.size() >= kAckBytes && rvt::Opcode{bytes[0]} == rvt::Opcode::kAck;
}

inline bool IsShared(rvt::Bytes datagram) {
  return datagram.size() > kAckBytes && StartsWithAck(datagram);
}

// The datagram that is all of `packets`, or nothing if they need more than one.
inline rvt::Bytes SharedDatagram(std::span<const rvt::OutgoingPacket> packets) {
  if (packets.size() != 2 || packets[0].route != packets[1].route) return {};
  const rvt::Bytes ack = packets[0].bytes, next = packets[1].bytes;
  const bool adjoin = ack.size() == kAckBytes && ack.data() + kAckBytes == next.data();
  return adjoin && StartsWithAck(ack) ? rvt::Bytes(ack.data(), kAckBytes + next.size())
                                      : rvt::Bytes();
}

}  // namespace softrvt::provider
