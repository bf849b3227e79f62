#include "rvt/rc/connection.h"
#include "rvt/wire/bytes.h"

namespace softrvt::rvt {
namespace {

using Kind = Request::Kind;

constexpr uint8_t kUnlimitedRnrRetries = 7;

}  // namespace

const Request& Requester::RequestAt(Psn outstanding) const {
  auto index = requests_.first();
  while (requests_[index].lpsn < outstanding) ++index;
  return requests_[index];
}

void Requester::Receive(const Packet& response) {
  CheckCursors();
  const Header& header = response.header;
  const Aeth& aeth = header.aeth;  // reads as an ACK without credits where there is none
  const Psn psn = Unwrap(header.psn);
  if (!IsOutstanding(psn)) {  // RC-22, RC-23
    if (psn == s_last_psn_ && header.opcode == Opcode::kAck && aeth.is_ack()) UpdateCredits(aeth);
    return;
  }
  if (awaiting_replay_ && psn != s_last_psn_ + 1) return;  // RC-27
  if (!aeth.is_ack()) return OnNak(psn, aeth);

  if (header.info().aeth) UpdateCredits(aeth);
  const bool plain = header.opcode == Opcode::kAck;
  if (!DoRcAck(plain ? psn : psn - 1) || plain) return;
  if (header.opcode == Opcode::kAtomicAck) return OnAtomicAck(psn, header);
  OnReadResponse(psn, response);
}

// RC-24, RC-25
bool Requester::DoRcAck(Psn psn) {
  Psn reached = s_last_psn_;
  for (auto index = requests_.first(); reached < psn; ++index) {
    const Request& request = requests_[index];
    if (request.lpsn <= reached) continue;
    const bool passed = request.kind == Kind::kRead && qp_.env.Planted(Mutant::kAckPassesRead);
    if (request.kind != Kind::kMessage && !passed) break;
    reached = std::min(request.lpsn, psn);
  }
  if (reached > s_last_psn_) Advance(reached);
  if (reached == psn) return true;
  ImplicitNak();
  return false;
}

void Requester::OnNak(Psn psn, const Aeth& aeth) {
  if (!aeth.is_nak() && !aeth.is_rnr_nak()) return;  // RC-41
  const bool sequence = aeth.syndrome == Raw(NakCode::kSequence);
  if (rnr_timer_.running() && (sequence || aeth.is_rnr_nak())) return;
  if (!DoRcAck(psn - 1)) return;
  if (aeth.is_rnr_nak()) return OnRnrNak(aeth.code());
  if (aeth.syndrome == Raw(NakCode::kAccess) && connection_.extension != nullptr) {
    connection_.extension->OnAccessNak(psn);
  }
  if (!sequence) return FailWithNak(aeth.syndrome);

  if (!SpendRetry()) return;  // RC-39
  if (std::exchange(last_gap_, psn) != psn) ++s_retry_;
  qp_.Note(Mark::kSequenceNakRetry);
  WindowOf(awaited()).OnLoss();
  Resend();
}

// RC-40, TID-49
void Requester::OnRnrNak(uint8_t timer_code) {
  const bool free =
      awaited().kind >= Kind::kExtensionRead && !qp_.env.Planted(Mutant::kTidSpendsRnrRetry);
  if (!free && qp_.attributes.rnr_retry != kUnlimitedRnrRetries) {
    if (s_rnr_retry_ == 0) {
      qp_.Note(Mark::kRnrRetriesExhausted);
      return FailWith(
          WcStatus::kRnrRetryExceeded,
          Format("the peer had no receive posted, at the first try and %u retries (rnr_retry)",
                 qp_.attributes.rnr_retry)
              .c_str());
    }
    --s_rnr_retry_;
  }
  qp_.Note(Mark::kRnrWait);
  peer_not_ready_ = true;
  s_retry_ = qp_.attributes.retry_count;  // the peer has answered, so it is there
  Resend();
  rnr_timer_.Start(RnrDelayOf(timer_code));
  if (qp_.env.Planted(Mutant::kTimerRunsDuringRnr)) ack_timer_.Restart();
}

// RC-28, RC-73, RC-74
void Requester::OnReadResponse(Psn psn, const Packet& packet) {
  const Request& request = awaited();
  const bool atomic_write = request.kind == Kind::kAtomic &&
                            qp_.sends[request.wqe].operation() == Operation::kAtomicWrite;
  if (request.kind != Kind::kRead && !atomic_write) {
    return FailWith(WcStatus::kLocalQpOperation,
                    "the peer sent a READ response, but it is no READ");
  }
  const uint32_t expected = atomic_write ? 0 : request.BytesAt(psn);
  if (packet.payload.size() != expected || packet.header.info().last != (psn == request.lpsn)) {
    return FailWith(WcStatus::kLocalLength,
                    "a READ response has the wrong size: do both ends use the same path_mtu?");
  }
  const uint32_t offset = request.offset + request.BytesBefore(psn);
  if (!qp_.sends[request.wqe].sges.Write(qp_.memory, offset, packet.payload)) {
    return qp_.FailSends(WcStatus::kLocalProtection);
  }
  Advance(psn);
}

void Requester::OnAtomicAck(Psn psn, const Header& header) {
  const Request& request = awaited();
  if (request.kind == Kind::kNegotiation) {
    connection_.extension->OnNegotiationAnswer(header.original);
  } else if (request.kind != Kind::kAtomic ||
             !IsFetchingAtomic(qp_.sends[request.wqe].operation())) {
    DoRcAck(psn);
    return;
  } else {
    uint8_t value[sizeof header.original];
    StoreNative(value, header.original);
    if (!qp_.sends[request.wqe].sges.Write(qp_.memory, 0, value)) {
      return qp_.FailSends(WcStatus::kLocalProtection);
    }
  }
  Advance(psn);
}

void Requester::Advance(Psn acknowledged) {
  SOFTRVT_INVARIANT(IsOutstanding(acknowledged));
  s_last_psn_ = acknowledged;
  probe_next_ = probe_sent_ = dormant_ = peer_not_ready_ = false;
  s_rnr_retry_ = qp_.attributes.rnr_retry;
  ReleaseCharges();
  if (s_psn_ <= acknowledged) {  // RC-29
    s_psn_ = acknowledged + 1;
    burst_end_ = std::max(burst_end_, s_psn_);
    SeekCurrent();
  }
  while (!requests_.empty() && requests_.front().lpsn <= acknowledged &&
         requests_.front().kind != Kind::kExtensionWrite) {
    DoRcCompletion();
  }
  OnPeerProgress();
}

void Requester::ReleaseCharges() {
  Time sent = kNever;
  for (; !charges_.empty() && charges_.front().psn <= s_last_psn_; charges_.PopFront()) {
    const Charge& charge = charges_.front();
    if (charge.lease.is_from(window_)) {
      window_.OnDelivered(charge.lease.units());
    } else {
      inbound_.OnDelivered(charge.lease);
    }
    sent = charge.sent;
  }
  if (connection_.adaptive.enabled() && sent != kNever) {
    connection_.adaptive.OnRoundTrip(qp_.env.clock.now() - sent);
  }
}

void Requester::SeekCurrent() {
  while (s_cur_ != requests_.limit() && requests_[s_cur_].lpsn < s_psn_) ++s_cur_;
}

void Requester::DoRcCompletion() {
  const Request& request = requests_.front();
  SOFTRVT_INVARIANT(request.lpsn <= s_last_psn_);
  SOFTRVT_INVARIANT(!request.ends_wqe || request.wqe == qp_.sends.s_last());
  rd_atomic_outstanding_ -= request.counts_as_rd_atomic();
  if (request.ends_wqe) qp_.sends.RetireOldest();
  requests_.Recycle();
}

void Requester::OnPeerProgress() {
  s_retry_ = qp_.attributes.retry_count;
  connection_.adaptive.OnProgress();
  OnReplay();
}

// RC-36
void Requester::OnReplay() {
  awaiting_replay_ = false;
  if (s_psn_ > s_last_psn_ + 1) {
    ack_timer_.Restart();
  } else {
    ack_timer_.Stop();
  }
  qp_.Wake();
}

Window& Requester::WindowOf(const Request& request) const {
  return request.is_read() ? *connection_.inbound_window : window_;
}

// RC-43
void Requester::UpdateCredits(const Aeth& aeth) {
  if (aeth.code() == Aeth::kNoCreditInformation) {
    unlimited_credit_ = true;
  } else {
    s_lsn_ = std::max(s_lsn_, s_ssn_.Nearest(aeth.msn) + CreditsOf(aeth.code()));
  }
  if (wait_ == Wait::kCredit) qp_.Wake();
}

void Requester::ImplicitNak() {
  if (awaiting_replay_ || !SpendRetry()) return;
  qp_.Note(Mark::kImplicitNakRetry);
  if (awaited().is_read()) connection_.inbound_window->OnLoss();
  Resend();
  awaiting_replay_ = true;
}

// RC-37
void Requester::OnAckTimeout() {
  qp_.NoteExpiry(TimerKind::kAck);
  peer_not_ready_ = false;
  const bool watched = connection_.extension != nullptr && connection_.extension->WatchesPeer();
  if (!watched && !qp_.env.config.never_give_up && !SpendRetry()) return;
  qp_.Note(Mark::kAckTimeout);
  if (!watched) WindowOf(awaited()).OnLoss();
  SendOldestAlone();
}

// RC-101
void Requester::OnProbeDue() {
  if (connection_.extension != nullptr && connection_.extension->WatchesPeer()) return;
  qp_.Note(Mark::kProbe);
  connection_.adaptive.OnProbe();
  WindowOf(awaited()).OnProbe();
  SendOldestAlone();
}

void Requester::SendOldestAlone() {
  SOFTRVT_INVARIANT(IsOutstanding(s_last_psn_ + 1));
  Rewind();
  in_doubt_until_ = unsent_psn_;
  probe_next_ = true;
  awaiting_replay_ = awaited().kind != Kind::kMessage;  // the gap has had its retry (RC-27)
}

// RC-38. False if none was left.
bool Requester::SpendRetry() {
  if (s_retry_ > 0) {
    --s_retry_;
    return true;
  }
  if (awaits_negotiation() && qp_.sends.size() == 0) {  // TID-10
    Resend();
    dormant_ = true;
    return false;
  }
  qp_.Note(Mark::kRetriesExhausted);
  FailWith(WcStatus::kRetryExceeded,
           Format("PSN %#x got no answer from QP %#x, at the first try and %u retries (retry_cnt)",
                  (s_last_psn_ + 1).wire(), Raw(qp_.attributes.destination_qpn),
                  qp_.attributes.retry_count)
               .c_str());
  return false;
}

// RC-31. What was in flight counts as lost, so it leaves the window, and no timer runs until a
// packet has been sent again.
void Requester::Resend() {
  Rewind();
  in_doubt_until_ = s_psn_;
  ack_timer_.Stop();
}

void Requester::Rewind() {
  s_psn_ = burst_end_ = s_last_psn_ + 1;
  s_cur_ = requests_.first();
  SeekCurrent();
  if (s_cur_ != requests_.limit() && requests_[s_cur_].kind == Kind::kMessage &&
      requests_[s_cur_].psn < s_psn_) {
    qp_.Note(Mark::kRestartInMessage);
  }
  probe_next_ = probe_sent_ = dormant_ = false;
  charges_.Clear();
  qp_.Wake();
}

void Requester::FailWithNak(uint8_t syndrome) {
  switch (static_cast<NakCode>(syndrome)) {
    case NakCode::kInvalidRequest:
      return FailWith(WcStatus::kRemoteInvalidRequest,
                      "the peer found it invalid: its QP's access flags or max_dest_rd_atomic, a "
                      "receive that is too short, a misaligned atomic, another path_mtu, or on XRC "
                      "an SRQ outside its domain");
    case NakCode::kAccess:
      return FailWith(WcStatus::kRemoteAccess, "the peer refused its rkey, range or access right");
    default:
      return FailWith(WcStatus::kRemoteOperation, "the peer could not write to its own receive");
  }
}

void Requester::FailWith(WcStatus status, const char* why) {
  if (qp_.sends.size() > 0) {
    const Wqe& wqe = qp_.sends[qp_.sends.s_last()];
    qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn(), wqe.id, wqe.request.wr_id,
                           wqe.request.rkey, wqe.request.remote_address, wqe.length},
                          "%s failed with %s: %s", Name(wqe.operation()), Name(status), why);
  }
  qp_.FailSends(status);
}

}  // namespace softrvt::rvt
