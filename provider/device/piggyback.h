// A short packet that rides behind longer ones of an independent stream. UDP_SEGMENT allows it only
// at the end of a run, and there it saves a trip through the kernel. An ACK with a reply of one
// packet is left to provider/link/udp/shared_datagram.h.
#pragma once

#include <algorithm>

#include "rvt/packet.h"
#include "rvt/wire/header.h"

namespace softrvt::provider {

inline constexpr size_t kMaxReplyPackets = 8;

inline bool MayRideBehind(rvt::PacketKind rider, rvt::PacketKind carrier, size_t carriers) {
  using enum rvt::PacketKind;
  switch (rider) {
    case kAck:
      return (carrier == kSend || carrier == kWrite) && carriers > 1 &&
             carriers <= kMaxReplyPackets;
    case kTidAck:  // several RESPs might find no room until the ACK has made it (TID-39)
      return carrier == kTidWriteResponse && carriers == 1;
    case kTidWriteRequest:
      return carrier == kTidWriteData;
    default:
      return false;
  }
}

// Moves the first of `packets` to the end, if it may ride behind all the others.
inline void MoveRiderToEnd(std::span<rvt::OutgoingPacket> packets) {
  if (packets.size() < 2) return;
  const rvt::OutgoingPacket& rider = packets.front();
  const auto carriers = packets.subspan(1);
  const size_t size = carriers.front().bytes.size();
  const auto carries = [&](const rvt::OutgoingPacket& packet) {
    return MayRideBehind(rider.tag.kind, packet.tag.kind, carriers.size()) &&
           packet.route == rider.route && packet.bytes.size() == size;
  };
  if (rider.bytes.size() <= size && std::ranges::all_of(carriers, carries)) {
    std::ranges::rotate(packets, carriers.begin());
  }
}

// The receiver takes an RC ACK first again, so that completions keep their usual order. Either
// order is right for any packets that look like this. TID RDMA's riders are taken as they come.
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
