// Packets as they enter and leave the engine: whole UDP payloads, from the BTH to the ICRC.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "rvt/types.h"

namespace softrvt::rvt {

inline constexpr size_t kMaxPacketBytes = 12 + 36 + 4096 + 4;  // a full TID DATA packet

enum class PacketKind : uint8_t {
  kSend,
  kWrite,
  kReadRequest,
  kReadResponse,
  kAtomic,  // includes ATOMIC WRITE
  kAtomicAck,
  kAck,
  kNak,
  kRnrNak,
  kOpfnRequest,
  kOpfnResponse,
  kTidWriteRequest,
  kTidWriteResponse,
  kTidWriteData,
  kTidAck,
  kTidNak,
  kTidResync,
  kTidResyncAck,
  kTidReadRequest,
  kTidReadResponse,
  kManagement,  // a connection manager's datagram
};
inline constexpr int kPacketKinds = Raw(PacketKind::kManagement) + 1;

const char* Name(PacketKind kind);  // "tid-write-data"

// What the engine knows about a packet that it sends, so that nobody else has to parse it.
// (qp_ordinal, kind, work_ordinal, offset, attempt) is never the same for two packets, and for a
// first transmission of data it does not depend on timing.
struct PacketTag {
  Qpn qpn{};
  uint32_t qp_ordinal = 0;  // counts the engine's QPs from 1; 0 for management datagrams
  PacketKind kind = PacketKind::kSend;
  bool last = false;  // the final packet of its message or READ response; WRITE DATA LAST
  bool retransmission = false;
  bool farewell = false;      // exempt from faults: its QP will not be there to repeat it
  uint64_t work_ordinal = 0;  // counts the QP's send requests, or the READs and atomics it answers
  uint32_t offset = 0;        // of the payload in its message
  uint64_t attempt = 0;       // 0 for a first transmission of data, otherwise unique in the QP
  WorkId work;                // of the send request that it belongs to, if any
};

struct OutgoingPacket {
  MutableBytes bytes;
  Route route;
  PacketTag tag;
};

struct IncomingPacket {
  Bytes bytes;
  Route route;
};

// Outgoing packets, back to back in one buffer, so that a run of them is a ready GSO send.
class PacketBatch {
 public:
  // `max_bytes` is at least kMaxPacketBytes.
  PacketBatch(size_t max_bytes, size_t max_packets)
      : buffer_(new uint8_t[max_bytes]), max_bytes_(max_bytes), packets_(max_packets) {}

  std::span<OutgoingPacket> packets() { return {packets_.data(), count_}; }
  bool empty() const { return count_ == 0; }
  bool full() const { return count_ == packets_.size() || max_bytes_ - used_ < kMaxPacketBytes; }
  // How many packets of this size would make it full. It must not be full yet.
  size_t RoomFor(size_t size) const {
    return std::min(packets_.size() - count_, 1 + (max_bytes_ - used_ - kMaxPacketBytes) / size);
  }
  void Clear() { count_ = used_ = 0; }

  // For the engine: build a packet in NextSpace(), then Append() it. The batch must not be full.
  MutableBytes NextSpace() { return {buffer_.get() + used_, kMaxPacketBytes}; }
  const OutgoingPacket& Append(size_t size, const Route& route, const PacketTag& tag) {
    OutgoingPacket& packet = packets_[count_++];
    packet.bytes = NextSpace().first(size);
    packet.route = route;
    packet.tag = tag;
    used_ += size;
    return packet;
  }

 private:
  std::unique_ptr<uint8_t[]> buffer_;
  size_t max_bytes_;
  size_t used_ = 0;
  std::vector<OutgoingPacket> packets_;
  size_t count_ = 0;
};

}  // namespace softrvt::rvt
