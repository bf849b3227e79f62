#pragma once

#include "rvt/core/packet_run.h"
#include "rvt/rc/connection.h"
#include "tid/resources.h"
#include "tid/segment.h"

namespace softrvt::tid {

inline constexpr uint8_t kBriefRnrCode = 16;  // 2.56 ms

// What the TID RDMA roles of one QP have in common: the connection, both sides' parameters, and
// the framing of packets for this peer.
class Peer {
 public:
  Peer(rvt::Connection& rc, Resources& shared);

  const Config& config() const { return resources.config; }
  uint32_t mtu() const { return qp.attributes.mtu; }
  bool IsWholePages(uint64_t bits) const { return bits % config().page_bytes == 0; }

  // Nothing if TID RDMA is off, or no segment fits this MTU.
  std::optional<Parameters> LocalParameters() const;
  uint32_t local_segment_bytes() const { return segment_pages_ * config().page_bytes; }
  uint32_t remote_segment_bytes() const { return remote.segment_pages * config().page_bytes; }
  uint32_t entry_bytes() const { return entry_bytes_; }

  Header NewHeader(Opcode opcode, uint32_t psn) const;
  Header NewDataHeader(Opcode opcode, const Segment& segment, uint32_t packet) const;
  // Returns the place for the payload.
  rvt::MutableBytes Begin(rvt::PacketWriter& writer, const Header& header,
                          size_t payload_bytes) const;
  // Begins the data packet `first`, which has this header, and as many after it as there is room
  // for. The packet before `end` is unlike the others, and is a run of its own.
  rvt::PacketRun BeginData(rvt::PacketWriter& writer, Header header, const Segment& segment,
                           uint32_t first, uint32_t end) const;
  // Begins a packet that advertises a segment's flow and entries.
  void BeginAdvertisement(rvt::PacketWriter& writer, Header header, const Segment& segment) const;
  // The segment that a packet advertises, or nothing if its list or flow PSN is bad.
  std::optional<Segment> ReadAdvertisement(const Packet& packet, uint32_t length) const;

  rvt::Connection& connection;
  rvt::Qp& qp;
  Resources& resources;
  Parameters remote;  // the last that were usable

 private:
  void Aim(Header& header, const Segment& segment, uint32_t packet) const;

  uint32_t segment_pages_ = 0;
  uint32_t entry_bytes_ = 0;
};

}  // namespace softrvt::tid
