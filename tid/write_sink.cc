#include "tid/write_sink.h"

namespace softrvt::tid {
namespace {

using rvt::Mark;
using rvt::PacketKind;
using rvt::Psn;

constexpr int kResourceTimeouts = 56;  // TID-66

// TID-48. Those ahead may have stalled and be written off at once, so no wait is long.
uint8_t RnrCodeFor(uint64_t segments, uint64_t bits_per_second) {
  constexpr double kSegmentBits = 8 * 256 * 1024;
  constexpr uint8_t kLongestCode = 21;  // 15.36 ms
  const std::chrono::duration<double> delay(segments * kSegmentBits / bits_per_second);
  uint8_t code = 1;
  while (code < kLongestCode && rvt::RnrDelayOf(code) < delay) ++code;
  return code;
}

}  // namespace

WriteSink::WriteSink(Peer& peer)
    : peer_(peer),
      responder_(peer.connection.responder),
      flow_(peer),
      acker_(peer, flow_),
      budget_waiter_(*peer.connection.inbound_window, peer.connection.sink_budget,
                     [this] { peer_.qp.Wake(); }),
      keepalive_timer_(peer.qp.env.clock,
                       [this] {
                         keepalive_ = Keepalive::kDue;
                         peer_.qp.Wake();
                       }),
      resource_timer_(peer.qp.env.clock, [this] { OnResourceTimeout(); }) {}

rvt::AckEntry& WriteSink::EntryOf(rvt::AckQueue::Index index) const {
  return responder_.ack_queue()[index];
}

void WriteSink::OnRequest(const Header& header) {
  const Psn psn = responder_.Unwrap(header.psn);
  const rvt::Responder::Order order = responder_.Classify(psn);
  if (order == rvt::Responder::Order::kAhead) return;
  if (order == rvt::Responder::Order::kExpected && !parked_) {
    Accept(header);
  } else {
    OnDuplicate(psn);
  }
}

// TID-35, TID-36, TID-85
void WriteSink::Accept(const Header& header) {
  const rvt::Reth& reth = header.reth;
  const char* name = Name(header.opcode);
  const bool malformed = reth.length == 0 || reth.length > rvt::kMaxMessageBytes ||
                         !peer_.IsWholePages(reth.address | reth.length);
  rvt::AckEntry entry{.kind = rvt::AckEntry::Kind::kExtension,
                      .opcode = BthOf(header).opcode,
                      .unfinished = true,
                      .length = reth.length};
  if (!responder_.CheckRequest(name, rvt::kRemoteWrite)) return;
  if (malformed) return responder_.RefuseAsInvalid(name, "is not for whole pages");
  if (!peer_.qp.ReferenceForPeer(rvt::Holder::kIncomingTidWrite, reth, entry.mr)) {
    // The earlier WRITEs are not to blame, and as plain RC they would be complete by now (TID-103).
    if (!writes_.empty()) return responder_.NakAsNotReady(kBriefRnrCode);
    return responder_.Refuse(rvt::NakCode::kAccess);
  }
  const Psn psn = responder_.r_psn();
  const uint32_t segments = rvt::PacketsFor(reth.length, peer_.local_segment_bytes());
  writes_.Push(
      {responder_.Accept(std::move(entry), segments), psn, psn + segments - 1, reth.length, psn});
  ++peer_.qp.env.served.writes;
  ArmKeepalive();
  MapSegments(/*may_park=*/true);
}

// TID-47, TID-51, TID-52
void WriteSink::OnDuplicate(Psn psn) {
  const Write* write = writes_.Find([&](const Write& w) { return w.psn <= psn && psn <= w.lpsn; });
  if (write == nullptr) return;
  if (parked_ && write == &writes_.back()) {
    parked_.reset();
    responder_.Resume(write->lpsn + 1);
  }
  const Psn unfinished =
      flow_.segments().empty() ? writes_.front().unmapped : flow_.segments().front().psn;
  const Psn next = EntryOf(write->entry).next_psn;
  responder_.Replay(write->entry, std::min(next, std::max(psn, unfinished)));
  ArmKeepalive();
  MapSegments(/*may_park=*/true);
}

void WriteSink::ClaimResources() {
  if (flow_.waiter().served()) MapSegments(/*may_park=*/false);
}

// TID-37, TID-44, TID-45
void WriteSink::MapSegments(bool may_park) {
  while (flow_.segments().size() < peer_.config().max_write) {
    Write* write = writes_.Find([](const Write& w) { return w.unmapped <= w.lpsn; });
    if (write == nullptr) return;
    const uint32_t offset = (write->unmapped - write->psn) * peer_.local_segment_bytes();
    const uint32_t length = std::min(peer_.local_segment_bytes(), write->length - offset);
    const Flow::Shortage shortage = flow_.Map(write->unmapped, write->entry, offset, length);
    if (shortage != Flow::Shortage::kNone) {
      if (shortage != Flow::Shortage::kSyncPoint && may_park && !parked_) Park(*write, shortage);
      return;
    }
    write->unmapped += 1;
  }
}

// TID-46, TID-48
void WriteSink::Park(const Write& write, Flow::Shortage shortage) {
  while (&writes_.back() != &write) writes_.PopBack();
  parked_ = write.unmapped;
  responder_.Rewind(write.entry, write.unmapped);

  const Resources& resources = peer_.resources;
  const uint64_t segments =
      shortage == Flow::Shortage::kFlow
          ? resources.flows.PositionOf(flow_.waiter()) * peer_.config().max_write
          : resources.entries.PositionOf(flow_.waiter());
  const uint8_t code = RnrCodeFor(segments, peer_.config().link_bits_per_second);
  responder_.NakAsNotReady(code);
  peer_.qp.Note(Mark::kTidResourceRnr);
  RestartResourceTimer(rvt::RnrDelayOf(code));
}

bool WriteSink::Grant(Flow::Mapping& segment) {
  if (!segment.budget) {
    segment.budget = budget_waiter_.Take(rvt::Budget::CostOf(segment.length, segment.packets));
  }
  return static_cast<bool>(segment.budget);
}

void WriteSink::ArmKeepalive() {
  if (keepalive_ == Keepalive::kUnneeded) keepalive_ = Keepalive::kArmed;
}

// TID-102. With no segment advertised, nothing else tells the requester that we are alive.
bool WriteSink::BuildKeepalive(rvt::PacketWriter& writer, Psn psn) {
  if (has_advertised() || peer_.remote.timeout == 0) return false;
  if (keepalive_ == Keepalive::kArmed && !keepalive_timer_.running()) {
    keepalive_timer_.Start(rvt::AckTimeoutOf(peer_.remote.timeout) / 2);
  }
  if (keepalive_ != Keepalive::kDue) return false;
  keepalive_ = Keepalive::kUnneeded;
  responder_.BuildAck(writer, psn,
                      {rvt::Aeth::RnrSyndrome(kBriefRnrCode), responder_.CurrentAeth().msn});
  return true;
}

bool WriteSink::BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index index) {
  rvt::AckEntry& entry = EntryOf(index);
  if (!flow_.segments().empty())
    entry.next_psn = std::max(entry.next_psn, flow_.segments().front().psn);
  if (!entry.unfinished || (parked_ && entry.next_psn >= *parked_)) {
    entry.due = false;
    return false;
  }
  Flow::Mapping* segment =
      flow_.segments().Find([&](const Segment& s) { return s.psn == entry.next_psn; });
  if (segment == nullptr || !Grant(*segment)) return BuildKeepalive(writer, entry.next_psn);
  keepalive_timer_.Stop();
  if (keepalive_ == Keepalive::kDue) keepalive_ = Keepalive::kArmed;

  Header header = peer_.NewHeader(Opcode::kWriteResponse, segment->psn.wire());
  header.aeth = responder_.CurrentAeth();
  peer_.BeginAdvertisement(writer, header, *segment);
  rvt::PacketTag tag = responder_.TagResponse(PacketKind::kTidWriteResponse, entry);
  tag.offset = segment->offset;
  peer_.connection.Send(writer, tag);
  if (tag.retransmission) peer_.qp.Note(Mark::kTidResponseResent);
  if (tag.retransmission || !resource_timer_.running()) RestartResourceTimer();
  entry.MoveOn();
  if (entry.sent && peer_.qp.env.Planted(rvt::Mutant::kEarlyMrRelease))
    entry.mr.ReleaseButKeepRange();
  return true;
}

// TID-30 to TID-33, TID-53, TID-54
rvt::Reception WriteSink::OnData(const Packet& packet) {
  const Flow::Arrival arrival = has_advertised() ? flow_.Check(packet) : Flow::Arrival::kUnknown;
  if (arrival == Flow::Arrival::kAhead || arrival == Flow::Arrival::kOtherGeneration) {
    if (acker_.OnGap()) RestartResourceTimer();
    return arrival == Flow::Arrival::kAhead ? rvt::Reception() : rvt::DropCause::kStaleTid;
  }
  const bool asks_within_segment = packet.header.ack_request && packet.header.suppress_header;
  if (arrival == Flow::Arrival::kBehind) {
    if (asks_within_segment) acker_.OnAckRequest();
    return std::nullopt;
  }
  if (arrival == Flow::Arrival::kUnknown) {
    if (peer_.qp.env.Planted(rvt::Mutant::kStaleDataIsFatal))
      peer_.qp.FailReceives(rvt::WcStatus::kFlushed);
    return rvt::DropCause::kStaleTid;
  }

  if (arrival == Flow::Arrival::kWrongSize) {  // TID-106
    peer_.qp.env.events.Report({rvt::ProblemKind::kTransport, peer_.qp.qpn()},
                               "the peer's TID WRITE has a packet of %zu bytes, and path_mtu is %u "
                               "here: do both ends use the same path_mtu?",
                               packet.payload.size(), peer_.mtu());
    Refuse(rvt::NakCode::kInvalidRequest);
    return std::nullopt;
  }

  Flow::Mapping& segment = flow_.segments().front();
  const rvt::AckEntry& entry = EntryOf(segment.source);
  const bool ends_segment = segment.received + 1 == segment.packets;
  const bool ends_write = ends_segment && segment.psn == entry.lpsn;
  if ((packet.header.opcode == Opcode::kWriteDataLast) != ends_write)
    return rvt::DropCause::kStaleTid;
  if (!peer_.qp.memory.Write(entry.mr, segment.offset + segment.received * peer_.mtu(),
                             packet.payload)) {
    Refuse(rvt::NakCode::kAccess);
    return std::nullopt;
  }
  acker_.OnPacketPlaced(flow_.expected());
  ++segment.received;
  if (ends_segment) {
    FinishSegment();
  } else if (asks_within_segment) {
    flow_.OnProgress();
    budget_waiter_.OnProgress();
    RestartResourceTimer(RnrAllowance());
    acker_.OnAckRequest();
  }
  return std::nullopt;
}

// TID-104. The requester is past this segment's IB PSN, so an ordinary NAK would be ignored.
void WriteSink::Refuse(rvt::NakCode code) {
  rvt::PacketWriter writer = peer_.qp.PartingWriter();
  acker_.BuildNak(writer, code);
  peer_.qp.Raise(code == rvt::NakCode::kAccess ? rvt::AsyncEvent::kQpAccessError
                                               : rvt::AsyncEvent::kQpRequestError);
  peer_.qp.FailReceives(rvt::WcStatus::kFlushed);
}

void WriteSink::FinishSegment() {
  const Psn psn = flow_.segments().front().psn;
  SOFTRVT_INVARIANT(flow_.segments().front().source == writes_.front().entry);
  acker_.OnSegmentFinished();
  ArmKeepalive();
  peer_.qp.Note(Mark::kTidWriteSegmentReceived);
  budget_waiter_.OnDelivered(flow_.segments().front().budget.window);
  flow_.OnProgress();
  flow_.UnmapOldest();
  rvt::AckEntry& entry = EntryOf(writes_.front().entry);
  entry.next_psn = std::max(entry.next_psn, psn + 1);  // TID-52
  if (psn == entry.lpsn) {
    writes_.PopFront();
    SOFTRVT_INVARIANT(entry.unfinished);
    if (writes_.empty()) flow_.Release();
    // TID-86, TID-87: every byte is in place, and no entry maps the region any more.
    entry.unfinished = entry.due = false;
    entry.mr.Release();
  }
  if (has_advertised() || parked_) {
    RestartResourceTimer(RnrAllowance());
  } else {
    resource_timer_.Stop();
  }
  MapSegments(/*may_park=*/true);
  peer_.qp.Wake();
}

// TID-58 to TID-61
void WriteSink::OnResync(const Header& header) {
  const FlowPsn psn(header.psn);
  const Generation wanted = (psn + 1).generation();
  if (psn.sequence() != FlowPsn::kResyncSequence) return;
  if (!acker_.HasAdopted(wanted)) {
    if (!acker_.MayAdopt(wanted, !writes_.empty())) return;
    acker_.Adopt(wanted);
    flow_.Resync(wanted);
    MapSegments(/*may_park=*/false);  // renumbering may have lifted a sync point
  }
  acker_.AnswerResync();
  if (resource_timer_.running()) RestartResourceTimer(RnrAllowance());
}

// TID-66, TID-67
void WriteSink::RestartResourceTimer(rvt::Duration extra) {
  if (peer_.qp.env.config.never_give_up) return;
  const uint8_t timeout = peer_.remote.timeout;
  resource_timer_.Start(
      extra + (timeout != 0 ? kResourceTimeouts * LengthOfTimeout(peer_.qp.env.config, timeout)
                            : peer_.config().unbounded_peer_limit));
}

void WriteSink::OnResourceTimeout() {
  rvt::Qp& qp = peer_.qp;
  if (!has_advertised() && !parked_) return;  // it is we who keep the requester waiting
  qp.NoteExpiry(rvt::TimerKind::kTidResource);
  qp.Note(Mark::kTidResourceTimeout);
  qp.env.events.Report(
      {rvt::ProblemKind::kTransport, qp.qpn()},
      "the peer began a TID WRITE at PSN %#x and then fell silent, so the QP fails",
      writes_.front().psn.wire());
  qp.Raise(rvt::AsyncEvent::kQpFatal);
  qp.FailReceives(rvt::WcStatus::kResponseTimeout);
}

void WriteSink::OnNothingToSend() { budget_waiter_.Decline(); }

void WriteSink::Stop() {
  keepalive_timer_.Stop();
  resource_timer_.Stop();
  budget_waiter_.Cancel();
  flow_.Clear();
  writes_.Clear();
  acker_.Stop();
}

std::string WriteSink::DescribeWait() const {
  if (writes_.empty()) return {};
  return rvt::Format("the peer's TID WRITE at PSN %#x waits for %s", writes_.front().psn.wire(),
                     has_advertised() ? "its data" : "a flow, TID entries or socket space");
}

}  // namespace softrvt::tid
