#include "tid/write_source.h"

namespace softrvt::tid {

using rvt::Mark;
using rvt::Mutant;
using rvt::PacketKind;
using rvt::Psn;

WriteSource::WriteSource(Peer& peer)
    : peer_(peer),
      requester_(peer.connection.requester),
      // One engine has many ports, so only its address stands for it.
      turns_(peer.resources.write_turns.For(peer.qp.env,
                                            {.ip = peer.qp.attributes.route.destination.ip})),
      turn_waiter_([this] { peer_.qp.Wake(); }),
      window_(peer.qp.env.config.send_window_bytes, peer.qp.env.config.recovery),
      retry_timer_(
          peer.qp, peer.connection.adaptive, [this] { OnTimeout(); }, [this] { OnProbeDue(); }) {}

// TID-105. Waiting here costs nothing, while a sink without a flow has the REQs sent again.
rvt::Wait WriteSource::Convert(rvt::Plan& plan) {
  if (turn_ && (turns_->has_waiters() || turn_.written_off())) return rvt::Wait::kResources;
  if (!turn_) {
    rvt::Lease turn = turns_->Take(turn_waiter_, 1);
    if (!turn) return rvt::Wait::kResources;
    // WRITEs whose turns were written off may still have the flows. Plain RC needs none.
    if (turns_->used() + turns_->written_off() > turns_->limit()) return rvt::Wait::kNone;
    turn_ = std::move(turn);
  }
  SOFTRVT_INVARIANT(outstanding_ < kMaxOutstanding);
  ++outstanding_;
  plan = {.kind = rvt::Request::Kind::kExtensionWrite,
          .bytes_per_psn = peer_.remote_segment_bytes()};
  peer_.qp.Note(Mark::kTidWrite);
  return rvt::Wait::kNone;
}

// TID-50
void WriteSource::BuildRequest(rvt::PacketWriter& writer, const rvt::Request& request, Psn psn,
                               bool again) {
  Header header = peer_.NewHeader(Opcode::kWriteRequest, psn.wire());
  header.ack_request = true;
  header.reth = RethFrom(peer_.qp.sends[request.wqe], request, psn);
  peer_.Begin(writer, header, 0);
  peer_.connection.Send(writer, peer_.qp.TagRequest(PacketKind::kTidWriteRequest, request.wqe,
                                                    request.BytesBefore(psn), true, again));
}

// TID-38, TID-39, TID-64
void WriteSource::OnResponse(const Packet& packet) {
  const Header& header = packet.header;
  const Psn psn = requester_.Unwrap(header.psn);
  if (!requester_.IsOutstanding(psn) || !header.aeth.is_ack()) return;
  if (requester_.RequestAt(psn).kind != rvt::Request::Kind::kExtensionWrite) return;
  if (resyncing()) missed_response_ = true;
  const Generation generation = header.flow_psn.generation();
  if (resyncing() || (newest_generation_ && generation.IsBefore(*newest_generation_))) return;
  if (segments_.size() == kMaxSegments || !requester_.DoRcAck(psn - 1)) return;

  const rvt::Request& request = requester_.RequestAt(psn);
  std::optional<Segment> segment = peer_.ReadAdvertisement(packet, request.BytesAt(psn));
  if (!segment) {
    return requester_.FailWith(rvt::WcStatus::kLocalQpOperation,
                               "the peer advertised a bad TID list: do both ends use the same "
                               "path_mtu?");
  }
  segment->psn = psn;
  segment->offset = request.BytesBefore(psn);
  segments_.Push({*segment, request.wqe, psn == request.lpsn});
  newest_generation_ = generation;
  requester_.UpdateCredits(header.aeth);
  requester_.Advance(psn);
}

bool WriteSource::BuildData(rvt::PacketWriter& writer) {
  if (std::exchange(resync_due_, false)) {
    BuildResync(writer);
    return true;
  }
  if (resyncing() || cursor_ == segments_.limit()) return false;
  // Nothing more urgent can come up inside a segment, so the other roles need not be asked again.
  do {
    if (next_packet_ >= burst_end_ && !OpenBurst()) return false;
    if (!BuildDataRun(writer)) return false;
  } while (next_packet_ > 0 && writer.has_room());
  return true;
}

// TID-108. Until something is lost the sink's budget is the only limit, and a segment goes whole.
bool WriteSource::OpenBurst() {
  constexpr uint32_t kBurstsPerWindow = 4;
  const uint32_t packet_cost = rvt::Budget::CostOf(peer_.mtu(), 1);
  uint32_t packets = segments_[cursor_].packets - next_packet_;
  if (window_.reduced()) {
    packets = std::clamp(window_.bytes() / kBurstsPerWindow / packet_cost, 1U, packets);
    if (bytes_in_flight_ + packets * packet_cost > window_.bytes()) return false;
  }
  burst_end_ = next_packet_ + packets;
  bytes_in_flight_ += packets * packet_cost;
  bursts_.Push({cursor_, burst_end_, packets * packet_cost, peer_.qp.env.clock.now()});
  return true;
}

void WriteSource::ReleaseBursts() {
  rvt::Time sent = rvt::kNever;
  for (; !bursts_.empty(); bursts_.Recycle()) {
    const Burst& burst = bursts_.front();
    if (burst.segment >= segments_.first() && burst.end > segments_[burst.segment].received) break;
    SOFTRVT_INVARIANT(burst.cost <= bytes_in_flight_);
    bytes_in_flight_ -= burst.cost;
    window_.OnDelivered(burst.cost);
    sent = burst.sent;
  }
  rvt::AdaptiveRecovery& adaptive = peer_.connection.adaptive;
  if (adaptive.enabled() && sent != rvt::kNever && !resyncing()) {
    adaptive.OnRoundTrip(peer_.qp.env.clock.now() - sent);
  }
}

bool WriteSource::BuildDataRun(rvt::PacketWriter& writer) {
  rvt::Qp& qp = peer_.qp;
  Outgoing& segment = segments_[cursor_];
  const uint32_t first = next_packet_, mtu = peer_.mtu();
  SOFTRVT_INVARIANT(first < burst_end_ && burst_end_ <= segment.packets);
  const bool ends_segment = first + 1 == segment.packets;
  const bool ends_write = ends_segment && segment.ends_write;
  Header header =
      peer_.NewDataHeader(ends_write ? Opcode::kWriteDataLast : Opcode::kWriteData, segment, first);
  header.ack_request = first + 1 == burst_end_;
  rvt::PacketRun run = peer_.BeginData(writer, header, segment, first, burst_end_);
  const size_t filled =
      qp.sends[segment.wqe].sges.Read(qp.memory, segment.offset + first * mtu, run.Payloads());
  for (size_t i = 0; i < filled; ++i, ++next_packet_) {
    run.Finish(i, qp.TagRequest(PacketKind::kTidWriteData, segment.wqe,
                                segment.offset + next_packet_ * mtu, ends_write,
                                /*retransmission=*/next_packet_ < segment.ever_sent));
  }
  segment.sent = std::max(segment.sent, next_packet_);
  segment.ever_sent = std::max(segment.ever_sent, segment.sent);
  if (filled < run.size()) {
    if (segment.wqe == qp.sends.s_last()) qp.FailSends(rvt::WcStatus::kLocalProtection);
    return false;
  }
  if (header.ack_request) retry_timer_.OnAnswerDue();
  if (ends_segment) {
    ++cursor_;
    next_packet_ = burst_end_ = 0;
  }
  return true;
}

// TID-57
void WriteSource::BuildResync(rvt::PacketWriter& writer) {
  Header header = peer_.NewHeader(Opcode::kResync, FlowPsn::JustBefore(*resync_generation_).wire());
  header.ack_request = true;
  peer_.Begin(writer, header, 0);
  rvt::PacketTag tag = peer_.qp.TagControl(PacketKind::kTidResync);
  tag.work = peer_.qp.sends[segments_.front().wqe].id;
  peer_.connection.Send(writer, tag);
  peer_.qp.Note(Mark::kTidResync);
  retry_timer_.OnAnswerDue();
}

// TID-40 to TID-42
void WriteSource::OnAck(const Header& header) {
  if (segments_.empty()) return;
  const Psn psn = segments_.front().psn.Nearest(header.verbs_psn);
  const bool stale_nak = header.aeth.is_nak() && peer_.qp.env.Planted(Mutant::kStaleTidNak);
  if (psn < segments_.front().psn && stale_nak && AcknowledgeBefore(segments_.back().psn + 1))
    OnAnswer();
  if (segments_.empty() || psn < segments_.front().psn) return;

  const FlowPsn flow_psn(header.psn);
  if (header.aeth.is_nak() &&
      header.aeth.syndrome != rvt::Raw(rvt::NakCode::kSequence)) {  // TID-104
    if (AcknowledgeBefore(psn)) requester_.FailWithNak(header.aeth.syndrome);
  } else if (resyncing()) {  // TID-62
    if (header.aeth.is_ack() && flow_psn == FlowPsn::JustBefore(*resync_generation_))
      OnResyncAnswer(header, psn);
  } else if (header.aeth.is_nak()) {
    OnNak(header, psn);
  } else if (header.aeth.is_ack()) {
    OnPlainAck(header, psn);
  }
}

void WriteSource::OnPlainAck(const Header& header, Psn psn) {
  const Outgoing* segment = segments_.Find([&](const Segment& s) { return s.psn == psn; });
  if (segment == nullptr) return;
  const std::optional<uint32_t> last = segment->PacketAt(FlowPsn(header.psn));
  if (!last || *last >= segment->sent || *last < segment->received) return;
  const bool whole = *last + 1 == segment->packets;
  if (!AcknowledgeBefore(whole ? psn + 1 : psn)) return;
  if (!whole) NoteReceived(*last + 1);
  OnAnswer();
}

// TID-55, TID-56. The NAK may be about a segment whose RESP has not arrived.
void WriteSource::OnNak(const Header& header, Psn psn) {
  const Outgoing* segment = segments_.Find([&](const Segment& s) { return s.psn == psn; });
  std::optional<uint32_t> packet;
  if (segment != nullptr) {
    packet = segment->PacketAt(FlowPsn(header.psn));
    if (!packet || *packet > segment->sent || *packet < segment->received) return;
  }
  if (!AcknowledgeBefore(psn)) return;
  if (packet) {
    peer_.qp.Note(Mark::kTidNakRestart);
    NoteReceived(*packet);
    window_.OnLoss();
    Seek(*packet);
  }
  OnAnswer();
}

// TID-62, TID-63. Every segment before the one that it names is finished.
void WriteSource::OnResyncAnswer(const Header& header, Psn psn) {
  rvt::Environment& env = peer_.qp.env;
  if (!AcknowledgeBefore(psn)) return;
  uint32_t received = 0;
  if (!segments_.empty()) {
    const Outgoing& oldest = segments_.front();
    const std::optional<uint32_t> last = oldest.PacketAt(header.flow_psn);
    received = last ? *last + 1 : oldest.resync_npkts;
    if (env.Planted(Mutant::kResyncOffsetLost)) received -= oldest.resync_npkts;
    if (env.Planted(Mutant::kResyncAcrossGenerations) &&
        header.flow_psn.generation() != oldest.first.generation()) {
      received = oldest.packets;
    }
    if (received > oldest.sent) return;
    if (received == oldest.packets && AcknowledgeBefore(psn + 1)) received = 0;
  }
  if (received > 0) {
    peer_.qp.Note(Mark::kTidResyncInSegment);
    NoteReceived(received);
  }

  newest_generation_ = std::exchange(resync_generation_, std::nullopt);
  resync_due_ = false;
  Seek(received);
  FlowPsn next(*newest_generation_, 0);
  for (Index i = segments_.first(); i != segments_.limit(); ++i) {
    segments_[i].sent = std::exchange(received, 0);
    next = segments_[i].Renumber(segments_[i].sent, next);
  }
  OnAnswer();
  if (std::exchange(missed_response_, false)) requester_.Resend();
}

// False, with nothing changed, if that would acknowledge data that was never sent.
bool WriteSource::AcknowledgeBefore(Psn psn) {
  if (segments_.Find([&](const Outgoing& s) { return s.psn < psn && s.sent < s.packets; }))
    return false;
  for (; !segments_.empty() && segments_.front().psn < psn; segments_.Recycle()) {
    peer_.qp.Note(Mark::kTidWriteSegment);
    progressed_ = true;
    if (!segments_.front().ends_write) continue;
    SOFTRVT_INVARIANT(outstanding_ > 0 && turn_);
    if (--outstanding_ == 0) {
      turns_->OnProgress();
      turn_ = {};
    }
    requester_.DoRcCompletion();  // TID-41
  }
  ReleaseBursts();
  if (cursor_ < segments_.first()) Seek(0);
  return true;
}

// What was in flight counts as lost.
void WriteSource::Seek(uint32_t packet) {
  bursts_.Clear();
  bytes_in_flight_ = burst_end_ = 0;
  cursor_ = segments_.first();
  next_packet_ = packet;
}

void WriteSource::NoteReceived(uint32_t packets) {
  uint32_t& received = segments_.front().received;
  progressed_ |= packets > received;
  received = std::max(received, packets);
  ReleaseBursts();
  if (cursor_ == segments_.first()) next_packet_ = std::max(next_packet_, received);
}

// TID-65. A sink that answers, but never gets the data, must not keep the retries alive.
void WriteSource::OnAnswer() {
  const bool progressed =
      std::exchange(progressed_, false) || peer_.qp.env.Planted(Mutant::kRetriesNeverRunOut);
  if (progressed) {
    retries_spent_ = 0;
    peer_.connection.adaptive.OnProgress();
  }
  const bool building_burst = next_packet_ < burst_end_;
  if (bursts_.size() > (building_burst ? 1 : 0)) {
    retry_timer_.Restart();
  } else {
    retry_timer_.Stop();
  }
  if (progressed) return requester_.OnPeerProgress();
  requester_.OnReplay();
}

// TID-57, TID-65
void WriteSource::OnTimeout() {
  rvt::Qp& qp = peer_.qp;
  qp.NoteExpiry(rvt::TimerKind::kTidRetry);
  if (!qp.env.config.never_give_up && retries_spent_++ >= qp.attributes.retry_count) {
    qp.Note(Mark::kRetriesExhausted);
    const bool answers = qp.attributes.retry_count > 0 && !resyncing();
    return requester_.FailWith(
        rvt::WcStatus::kRetryExceeded,
        rvt::Format(
            "the TID segment at PSN %#x was not acknowledged by QP %#x, at the first try "
            "and %u retries (retry_cnt)%s",
            segments_.front().psn.wire(), rvt::Raw(qp.attributes.destination_qpn),
            qp.attributes.retry_count,
            answers ? ". Small packets get through: is path_mtu too large for the link?" : "")
            .c_str());
  }
  window_.OnLoss();
  RequestResync();
}

// TID-109
void WriteSource::OnProbeDue() {
  peer_.qp.Note(Mark::kProbe);
  peer_.connection.adaptive.OnProbe();
  window_.OnProbe();
  RequestResync();
}

void WriteSource::RequestResync() {
  SOFTRVT_INVARIANT(has_segments());
  resync_generation_ = newest_generation_->Next();
  resync_due_ = true;
  peer_.qp.Wake();
}

void WriteSource::Stop() {
  retry_timer_.Stop();
  turn_waiter_.Cancel();
  turn_ = {};
  segments_.Clear();
  Seek(0);
  resync_due_ = false;
}

std::string WriteSource::DescribeWait() const {
  if (segments_.empty()) return {};
  return rvt::Format("waits for %s of the TID segment at PSN %#x",
                     resyncing() ? "the answer to a RESYNC" : "the TID ACK",
                     segments_.front().psn.wire());
}

}  // namespace softrvt::tid
