#include "tid/read_sink.h"

namespace softrvt::tid {

// TID-44, TID-68
bool ReadSink::Admit(const rvt::Request& request) {
  const auto& segments = flow_.segments();
  size_t of_this_wqe = 0;
  for (auto i = segments.first(); i != segments.limit(); ++i)
    of_this_wqe += segments[i].source == request.wqe;
  return of_this_wqe < peer_.remote.max_read && flow_.Map(request.psn, request.wqe, request.offset,
                                                          request.length) == Flow::Shortage::kNone;
}

// TID-72. A retry from the start would never end on a link whose queue is shorter than a segment.
void ReadSink::BuildRequest(rvt::PacketWriter& writer, const rvt::Request& request, bool again) {
  const Flow::Mapping* found =
      flow_.segments().Find([&](const Segment& s) { return s.psn == request.psn; });
  SOFTRVT_INVARIANT(found != nullptr);
  const Flow::Mapping& segment = *found;
  Header header = peer_.NewHeader(Opcode::kReadRequest, (request.psn + segment.received).wire());
  header.ack_request = true;
  header.reth = RethFrom(peer_.qp.sends[request.wqe], request, request.psn);
  peer_.BeginAdvertisement(writer, header, segment);
  peer_.connection.Send(writer, peer_.qp.TagRequest(rvt::PacketKind::kTidReadRequest, request.wqe,
                                                    request.offset, request.ends_wqe, again));
}

// TID-70 to TID-76
rvt::Reception ReadSink::OnResponse(const Packet& packet) {
  const Flow::Arrival arrival = flow_.Check(packet);
  const rvt::Psn psn = requester_.Unwrap(packet.header.verbs_psn);
  if (arrival == Flow::Arrival::kUnknown || arrival == Flow::Arrival::kOtherGeneration ||
      !requester_.IsOutstanding(psn) || !packet.header.aeth.is_ack()) {
    return rvt::DropCause::kStaleTid;
  }
  Flow::Mapping& segment = flow_.segments().front();
  if (arrival == Flow::Arrival::kExpected && psn != segment.psn + segment.received) {
    return rvt::DropCause::kStaleTid;
  }
  if (!requester_.DoRcAck(segment.psn - 1)) return std::nullopt;
  if (arrival == Flow::Arrival::kAhead) {
    OnGap();
    return std::nullopt;
  }
  if (arrival == Flow::Arrival::kWrongSize) {  // TID-106
    requester_.FailWith(rvt::WcStatus::kLocalLength,
                        "a READ response has the wrong size: do both ends use the same path_mtu?");
    return std::nullopt;
  }
  if (arrival == Flow::Arrival::kBehind) {
    requester_.OnReplay();
    return std::nullopt;
  }

  const uint32_t offset = segment.offset + segment.received * peer_.mtu();
  if (!peer_.qp.sends[segment.source].sges.Write(peer_.qp.memory, offset, packet.payload)) {
    peer_.qp.FailSends(rvt::WcStatus::kLocalProtection);
    return std::nullopt;
  }
  gap_seen_ = false;
  if (++segment.received < segment.packets) {
    requester_.OnPeerProgress();
    return std::nullopt;
  }
  requester_.UpdateCredits(packet.header.aeth);
  peer_.qp.Note(rvt::Mark::kTidReadSegment);
  flow_.OnProgress();
  flow_.UnmapOldest();
  if (flow_.segments().empty()) flow_.Release();
  requester_.Advance(psn);
  return std::nullopt;
}

// TID-73
void ReadSink::OnGap() {
  if (peer_.qp.env.Planted(rvt::Mutant::kReadRetryStorm)) {
    requester_.OnReplay();
  } else if (std::exchange(gap_seen_, true)) {
    return;
  }
  peer_.qp.Note(rvt::Mark::kTidReadRetry);
  requester_.ImplicitNak();
}

}  // namespace softrvt::tid
