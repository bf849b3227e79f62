#include "tid/write_acker.h"

#include <utility>

namespace softrvt::tid {

using rvt::PacketKind;

void WriteAcker::OnPacketPlaced(FlowPsn psn) {
  last_placed_ = psn;
  gap_ = Gap::kNone;
  resync_.reset();
}

void WriteAcker::OnAckRequest() {
  const Flow::Mapping& segment = flow_.segments().front();
  if (segment.received > segment.resync_npkts) {
    partial_ack_ = {*last_placed_, segment.psn};
  } else {
    segment_ack_due_ = finished_.has_value();
  }
  peer_.qp.Wake();
}

void WriteAcker::OnSegmentFinished() {
  finished_ = {*last_placed_, flow_.segments().front().psn};
  segment_ack_due_ = true;
  partial_ack_.reset();
}

bool WriteAcker::OnGap() {
  if (gap_ != Gap::kNone) return false;
  gap_ = Gap::kNakDue;
  peer_.qp.Wake();
  return true;
}

bool WriteAcker::MayAdopt(Generation generation, bool has_unfinished_writes) const {
  if (!finished_ && flow_.segments().empty()) return false;
  if (generation == flow_.generation().Next()) return has_unfinished_writes;
  const bool unused = !last_placed_ || last_placed_->generation() != generation;
  return generation == flow_.generation() && unused;
}

void WriteAcker::Adopt(Generation generation) {
  const bool saw_packets = last_placed_ && last_placed_->generation().Next() == generation;
  resync_ = {.adopted = generation,
             .answer = {saw_packets ? *last_placed_ : FlowPsn::JustBefore(generation.Previous()),
                        flow_.segments().empty() ? finished_->psn : flow_.segments().front().psn}};
  gap_ = Gap::kNone;
}

void WriteAcker::AnswerResync() {
  SOFTRVT_INVARIANT(resync_.has_value());
  resync_->answer_due = true;
  segment_ack_due_ = false;
  partial_ack_.reset();
  peer_.qp.Wake();
}

// TID-40
bool WriteAcker::Build(rvt::PacketWriter& writer) {
  if (resync_ && std::exchange(resync_->answer_due, false)) {
    Send(writer, PacketKind::kTidResyncAck, FlowPsn::JustBefore(resync_->adopted), resync_->answer);
  } else if (std::exchange(segment_ack_due_, false)) {
    Send(writer, PacketKind::kTidAck, finished_->flow_psn, *finished_);
  } else if (const std::optional<Progress> part = std::exchange(partial_ack_, std::nullopt)) {
    Send(writer, PacketKind::kTidAck, part->flow_psn, *part);
  } else if (gap_ == Gap::kNakDue) {
    gap_ = Gap::kNakSent;
    BuildNak(writer, rvt::NakCode::kSequence);
  } else {
    return false;
  }
  return true;
}

void WriteAcker::BuildNak(rvt::PacketWriter& writer, rvt::NakCode code) {
  Send(writer, PacketKind::kTidNak, flow_.expected(),
       {flow_.expected(), flow_.segments().front().psn}, code);
}

void WriteAcker::Send(rvt::PacketWriter& writer, PacketKind kind, FlowPsn psn, Progress progress,
                      rvt::NakCode nak) {
  Header header = peer_.NewHeader(Opcode::kAck, psn.wire());
  header.aeth = peer_.connection.responder.CurrentAeth();
  if (kind == PacketKind::kTidNak) header.aeth.syndrome = rvt::Raw(nak);
  if (kind == PacketKind::kTidResyncAck) header.flow_psn = progress.flow_psn;
  header.verbs_psn = progress.psn.wire();
  header.flow_qp = flow_.flow_qp();
  peer_.Begin(writer, header, 0);
  peer_.connection.Send(writer, peer_.qp.TagControl(kind));
}

// RC-97. A requester whose RESYNC was lost takes nothing but its answer (TID-62), so that goes too.
void WriteAcker::SayFarewell(rvt::PacketWriter& writer, bool has_unfinished_writes) {
  if (!finished_) return;
  Send(writer, PacketKind::kTidAck, finished_->flow_psn, *finished_);
  if (has_unfinished_writes) return;
  const Generation next = finished_->flow_psn.generation().Next();
  Send(writer, PacketKind::kTidResyncAck, FlowPsn::JustBefore(next), *finished_);
}

void WriteAcker::Stop() {
  resync_.reset();
  segment_ack_due_ = false;
  partial_ack_.reset();
  gap_ = Gap::kNone;
}

}  // namespace softrvt::tid
