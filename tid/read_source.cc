#include "tid/read_source.h"

namespace softrvt::tid {

Segment& ReadSource::SegmentOf(rvt::AckQueue::Index index) {
  segments_.resize(rvt::AckQueue::kCapacity);
  return segments_[index % rvt::AckQueue::kCapacity];
}

void ReadSource::OnRequest(const Packet& packet) {
  const rvt::Psn psn = responder_.Unwrap(packet.header.psn);
  const rvt::Responder::Order order = responder_.Classify(psn);
  if (order == rvt::Responder::Order::kExpected) Accept(packet);
  if (order == rvt::Responder::Order::kDuplicate) OnDuplicate(packet, psn);
}

// TID-21, TID-36, TID-69
void ReadSource::Accept(const Packet& packet) {
  const rvt::Reth& reth = packet.header.reth;
  const char* name = Name(Opcode::kReadRequest);
  if (!responder_.CheckRequest(name, rvt::kRemoteRead)) return;
  if (reth.length == 0 || reth.length > peer_.local_segment_bytes() ||
      !peer_.IsWholePages(reth.length)) {
    return responder_.RefuseAsInvalid(name, "is not for the whole pages of one segment");
  }
  const std::optional<Segment> segment = peer_.ReadAdvertisement(packet, reth.length);
  if (!segment)
    return responder_.RefuseAsInvalid(name,
                                      "has a bad TID list: do both ends use the same path_mtu?");
  rvt::AckEntry entry{.kind = rvt::AckEntry::Kind::kExtension,
                      .opcode = BthOf(packet.header).opcode,
                      .length = reth.length};
  if (!peer_.qp.ReferenceForPeer(rvt::Holder::kIncomingRead, reth, entry.mr)) {
    return responder_.Refuse(rvt::NakCode::kAccess);
  }
  SegmentOf(responder_.Accept(std::move(entry), segment->packets)) = *segment;
  ++peer_.qp.env.served.reads;
}

// TID-77
void ReadSource::OnDuplicate(const Packet& packet, rvt::Psn psn) {
  const rvt::Reth& reth = packet.header.reth;
  const std::optional<rvt::AckQueue::Index> index = responder_.ack_queue().FindPrevEntry(psn);
  if (!index) return;
  rvt::AckEntry& entry = responder_.ack_queue()[*index];
  if (entry.kind != rvt::AckEntry::Kind::kExtension ||
      entry.opcode != BthOf(packet.header).opcode || psn > entry.lpsn ||
      entry.length != reth.length) {
    return;
  }
  const std::optional<Segment> segment = peer_.ReadAdvertisement(packet, reth.length);
  if (!segment ||
      !peer_.qp.ReferenceForPeer(rvt::Holder::kIncomingRead, reth, entry.mr, /*duplicate=*/true)) {
    return;
  }
  SegmentOf(*index) = *segment;
  responder_.Replay(*index, psn);
}

bool ReadSource::BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index index) {
  rvt::AckEntry& entry = responder_.ack_queue()[index];
  // Nothing more urgent can come up inside a segment, so the other roles need not be asked again.
  do {
    if (!BuildRun(writer, entry, SegmentOf(index))) return false;
  } while (entry.due && writer.has_room());
  return true;
}

bool ReadSource::BuildRun(rvt::PacketWriter& writer, rvt::AckEntry& entry, const Segment& segment) {
  const uint32_t packet = entry.next_psn - entry.psn;
  Header header = peer_.NewDataHeader(Opcode::kReadResponse, segment, packet);
  header.aeth = responder_.CurrentAeth();
  header.verbs_psn = entry.next_psn.wire();
  rvt::PacketRun run = peer_.BeginData(writer, header, segment, packet, segment.packets);
  const size_t filled = peer_.qp.memory.Read(entry.mr, packet * peer_.mtu(), run.Payloads());
  for (size_t i = 0; i < filled; ++i) {
    run.Finish(i, responder_.TagResponse(rvt::PacketKind::kTidReadResponse, entry));
    if (entry.next_psn == entry.lpsn && !entry.sent) peer_.qp.Note(rvt::Mark::kTidReadSegmentSent);
    entry.MoveOn();
  }
  if (filled == run.size()) return true;
  // Only a whole segment moves the requester on, so it waits at the first PSN.
  responder_.RefuseAt(entry.psn, rvt::NakCode::kAccess, rvt::WcStatus::kFlushed);
  return false;
}

}  // namespace softrvt::tid
