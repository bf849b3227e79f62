#include "rvt/rc/connection.h"

namespace softrvt::rvt {
namespace {

constexpr uint32_t kMaxDeferredAcks = 16;  // RC-52
constexpr size_t kMaxPromptAcks = 16;

}  // namespace

// RC-42
Aeth Responder::CurrentAeth() const {
  const bool shared = qp_.shares_receives();
  return {shared ? Aeth::kNoCreditInformation : CreditCode(qp_.receives.size()), r_msn_.wire()};
}

// RC-51 to RC-53. A prompt ACK keeps the state of this moment, and a deferred one is built with the
// state at the end of the batch.
void Responder::RequestAck(bool promptly) {
  if ((promptly || acks_deferred_ >= kMaxDeferredAcks) && !ack_queue_.NextToAnswer() &&
      prompt_acks_.size() < kMaxPromptAcks) {
    prompt_acks_.Push({r_psn_ - 1, CurrentAeth()});
    acks_deferred_ = 0;
  } else {
    ++acks_deferred_;
  }
  qp_.Wake();
}

void Responder::Nak(uint8_t syndrome) {
  r_nak_state_ = syndrome;
  nak_due_ = true;
  qp_.Wake();
}

void Responder::NakAsNotReady(uint8_t timer_code) { Nak(Aeth::RnrSyndrome(timer_code)); }

// RC-46. A NAK that has yet to leave says more than an ACK would, so it stays.
void Responder::ForgetSentNak() {
  if (!nak_due_) r_nak_state_.reset();
}

bool Responder::Build(PacketWriter& writer) {
  if (!prompt_acks_.empty()) {
    BuildAck(writer, prompt_acks_.front().psn, prompt_acks_.front().aeth);
    prompt_acks_.Recycle();
    return true;
  }
  while (const std::optional<AckQueue::Index> index = ack_queue_.NextToAnswer()) {
    if (read_depth_.holding()) return false;
    if (BuildResponse(writer, *index)) return true;
    if (!qp_.takes_packets() || ack_queue_[*index].due) return false;
  }
  if (nak_due_) {
    BuildAck(writer, r_psn_, {*r_nak_state_, r_msn_.wire()});
  } else if (acks_deferred_ > 0) {
    BuildAck(writer, r_psn_ - 1, CurrentAeth());
  } else {
    return false;
  }
  nak_due_ = false;
  acks_deferred_ = 0;
  return true;
}

void Responder::BuildAck(PacketWriter& writer, Psn psn, const Aeth& aeth) {
  Header header = connection_.NewHeader(psn);
  header.opcode = Opcode::kAck;
  header.aeth = aeth;
  writer.Begin(header, 0);
  connection_.Send(writer, qp_.TagControl(aeth.is_ack()   ? PacketKind::kAck
                                          : aeth.is_nak() ? PacketKind::kNak
                                                          : PacketKind::kRnrNak));
}

bool Responder::BuildResponse(PacketWriter& writer, AckQueue::Index index) {
  AckEntry& entry = ack_queue_[index];
  if (std::exchange(entry.ack_before, false)) {
    BuildAck(writer, entry.first_psn - 1, CurrentAeth());
    return true;
  }
  if (entry.has_saved_result()) {
    BuildAtomicResponse(writer, entry);
    return true;
  }
  if (ack_queue_.WaitsForEarlierData(index)) return false;
  if (entry.kind == AckEntry::Kind::kRead) return BuildReadResponse(writer, entry);
  return connection_.extension->BuildResponse(writer, index);
}

PacketTag Responder::TagResponse(PacketKind kind, AckEntry& entry) {
  const Psn psn = entry.next_psn;
  const bool again = psn < entry.unsent_psn;
  entry.unsent_psn = std::max(entry.unsent_psn, psn + 1);
  return qp_.TagData(kind, entry.ordinal, (psn - entry.first_psn) * qp_.attributes.mtu,
                     psn == entry.lpsn, again);
}

bool Responder::BuildReadResponse(PacketWriter& writer, AckEntry& entry) {
  const Psn psn = entry.next_psn;
  const bool first = psn == entry.psn, last = psn == entry.lpsn;
  Header header = connection_.NewHeader(psn);
  header.opcode = first ? (last ? Opcode::kReadResponseOnly : Opcode::kReadResponseFirst)
                        : (last ? Opcode::kReadResponseLast : Opcode::kReadResponseMiddle);
  if (first || last) header.aeth = CurrentAeth();
  const uint32_t offset = (psn - entry.psn) * qp_.attributes.mtu;
  const uint32_t size = std::min(qp_.attributes.mtu, entry.length - offset);
  const MutableBytes payload = writer.Begin(header, size);
  if (!qp_.memory.Read(entry.mr, offset, payload,
                       writer.IcrcBefore(payload, qp_.attributes.route))) {
    RefuseAt(psn, NakCode::kAccess, WcStatus::kFlushed);
    return false;
  }
  connection_.Send(writer, TagResponse(PacketKind::kReadResponse, entry));
  entry.MoveOn();
  return true;
}

void Responder::BuildAtomicResponse(PacketWriter& writer, AckEntry& entry) {
  Header header = connection_.NewHeader(entry.psn);
  header.opcode =
      entry.opcode == Opcode::kAtomicWrite ? Opcode::kReadResponseOnly : Opcode::kAtomicAck;
  header.aeth = CurrentAeth();
  header.original = entry.result;
  writer.Begin(header, 0);
  entry.next_psn = entry.psn;
  connection_.Send(writer, entry.kind == AckEntry::Kind::kNegotiation
                               ? qp_.TagControl(PacketKind::kOpfnResponse, entry.sent)
                               : TagResponse(PacketKind::kAtomicAck, entry));
  entry.MoveOn();
}

// RC-97. A later ACK cannot stand in for an atomic's own answer, so the newest is repeated too.
void Responder::SayFarewell(PacketWriter& writer) {
  if (!has_executed_) return;
  if (ack_queue_.r_head() != ack_queue_.oldest()) {
    AckEntry& newest = ack_queue_[ack_queue_.r_head() - 1];
    if (newest.has_saved_result()) {
      BuildAtomicResponse(writer, newest);
      if (newest.psn == r_psn_ - 1) return;
    }
  }
  BuildAck(writer, r_psn_ - 1, CurrentAeth());
}

void Responder::RefuseAsInvalid(const char* name, const char* why) {
  qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn()}, "the peer's %s at PSN %#x %s", name,
                        r_psn_.wire(), why);
  Refuse(NakCode::kInvalidRequest);
}

void Responder::Refuse(NakCode code, WcStatus receive_status) {
  RefuseAt(r_psn_, code, receive_status);
}

// RC-77, RC-78
void Responder::RefuseAt(Psn psn, NakCode code, WcStatus receive_status) {
  PacketWriter writer = qp_.PartingWriter();
  if (connection_.extension != nullptr) connection_.extension->BuildUrgent(writer);
  BuildAck(writer, psn, {Raw(code), r_msn_.wire()});
  const bool reported = qp_.inbox.has_receive() && receive_status != WcStatus::kFlushed;
  if (!reported)
    qp_.Raise(code == NakCode::kAccess ? AsyncEvent::kQpAccessError : AsyncEvent::kQpRequestError);
  qp_.FailReceives(receive_status);
}

}  // namespace softrvt::rvt
