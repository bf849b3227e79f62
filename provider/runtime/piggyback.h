// An ACK that rides behind the reply to the message that it acknowledges. UDP_SEGMENT allows a
// short packet only at the end of a run, and one trip through the kernel instead of two is much of
// a small message's latency. The receiver takes the ACK first again, so completions keep their
// usual order. A reply of one packet is left to provider/link/udp/shared_datagram.h.
#pragma once

#include <algorithm>

#include "rvt/packet.h"
#include "rvt/wire/header.h"

namespace softrvt::provider {

inline constexpr size_t kMaxReplyPackets = 8;

// If `packets` are an ACK and then a few of a SEND or WRITE, moves the ACK to the end.
inline void MoveAckBehindReply(std::span<rvt::OutgoingPacket> packets) {
  if (packets.size() < 3 || packets.size() > 1 + kMaxReplyPackets) return;
  const rvt::OutgoingPacket& ack = packets.front();
  const auto is_reply = [&](const rvt::OutgoingPacket& packet) {
    return (packet.tag.kind == rvt::PacketKind::kSend ||
            packet.tag.kind == rvt::PacketKind::kWrite) &&
           packet.route == ack.route && packet.bytes.size() == packets[1].bytes.size();
  };
  if (ack.tag.kind == rvt::PacketKind::kAck && ack.bytes.size() <= packets[1].bytes.size() &&
      std::ranges::all_of(packets.subspan(1), is_reply)) {
    std::ranges::rotate(packets, packets.begin() + 1);
  }
}

// Whether `packets` look like that. Requests and ACKs are independent streams, so either order is
// right for any packets that do.
inline bool EndsWithRidingAck(std::span<const rvt::IncomingPacket> packets) {
  if (packets.size() < 2 || packets.size() > 1 + kMaxReplyPackets) return false;
  const auto opcode_of = [](const rvt::IncomingPacket& packet) {
    return packet.bytes.empty() ? rvt::Opcode{0xff} : rvt::Opcode{packet.bytes[0]};
  };
  return opcode_of(packets.back()) == rvt::Opcode::kAck &&
         std::ranges::all_of(packets.first(packets.size() - 1), [&](const auto& packet) {
           return opcode_of(packet) <= rvt::Opcode::kWriteOnlyWithImmediate;
         });
}

}  // namespace softrvt::provider
