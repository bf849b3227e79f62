#include "rvt/rc/connection.h"
#include "rvt/wire/bytes.h"

namespace softrvt::rvt {

Responder::Responder(Connection& connection)
    : connection_(connection),
      qp_(connection.qp),
      r_psn_(qp_.attributes.rq_psn),
      ack_queue_(qp_.env) {}

void Responder::Stop() {
  ack_queue_.Clear();
  read_depth_.Stop();
  prompt_acks_.Clear();
  nak_due_ = false;
  acks_deferred_ = 0;
}

ResponderProgress Responder::Progress() {
  return {.psn = r_psn_ - Psn(),
          .msn = r_msn_ - Msn(),
          .nak = r_nak_state_,
          .has_executed = has_executed_,
          .in_message = qp_.inbox.in_message() || in_message_elsewhere_,
          .at_rest = prompt_acks_.empty() && acks_deferred_ == 0 && !nak_due_ &&
                     !ack_queue_.NextToAnswer()};
}

// RC-110
void Responder::GoOnFrom(const ResponderProgress& progress) {
  r_psn_ = Psn(progress.psn);
  r_msn_ = Msn(progress.msn);
  r_nak_state_ = progress.nak;
  nak_due_ = false;
  has_executed_ = progress.has_executed;
  in_message_elsewhere_ = progress.in_message && !qp_.inbox.in_message();
}

Psn Responder::Unwrap(uint32_t wire) const {
  if (qp_.env.Planted(Mutant::kPsnIgnoresWrap)) return r_psn_ - r_psn_.wire() + wire;
  return r_psn_.Nearest(wire);
}

// RC-45, RC-46
Responder::Order Responder::Classify(Psn psn) {
  if (psn < r_psn_) return Order::kDuplicate;
  if (psn == r_psn_) {
    qp_.NoteFirstRequest();
    return Order::kExpected;
  }
  if (!r_nak_state_) Nak(Raw(NakCode::kSequence));
  return Order::kAhead;
}

void Responder::Receive(const Packet& request, bool first_of_batch) {
  const Header& header = request.header;
  const Family family = header.info().family;
  const Psn psn = Unwrap(header.psn);
  const Order order = Classify(psn);
  if (order == Order::kExpected) {
    if (header.transport == Transport::kXrc && !SelectSrq(header)) return;
    if (family == Family::kRead) return OnRead(header);
    if (family == Family::kAtomic) return OnAtomic(request);
    OnMessage(request, first_of_batch);
  } else if (order == Order::kDuplicate) {
    if (family == Family::kRead) return OnDuplicateRead(psn, header);
    if (family == Family::kAtomic) return OnDuplicateAtomic(psn, request);
    qp_.Note(Mark::kDuplicateData);
    if (header.ack_request) OnDuplicateMessage(psn);
  }
}

// RC-105, RC-106
bool Responder::SelectSrq(const Header& header) {
  Srq* srq = qp_.FindSrq(header.srq());
  if (srq == nullptr) {
    qp_.env.events.Report(
        {ProblemKind::kTransport, qp_.qpn()},
        "the peer's %s at PSN %#x is for SRQ %#x, which is not in the QP's XRC domain",
        header.info().name, header.psn, Raw(header.srq()));
    Refuse(NakCode::kInvalidRequest);
    return false;
  }
  if (in_message_elsewhere_ || (qp_.inbox.in_message() && srq != qp_.inbox.xrc_srq())) {
    RefuseAsInvalid(header.info().name, "names another SRQ in the middle of a message");
    return false;
  }
  qp_.inbox.Select(*srq);
  return true;
}

void Responder::Consume(uint32_t psns, bool ends_message) {
  Resume(r_psn_ + psns);
  if (ends_message) r_msn_ += 1;
  has_executed_ = true;
}

void Responder::Resume(Psn psn) {
  r_psn_ = psn;
  r_nak_state_.reset();
  nak_due_ = false;
}

void Responder::OnMessage(const Packet& packet, bool first_of_batch) {
  const Header& header = packet.header;
  switch (qp_.inbox.Place(packet)) {
    using enum Inbox::Outcome;
    case kNoReceive:
      return NakAsNotReady(qp_.attributes.min_rnr_timer);
    case kInvalid:
      return Refuse(NakCode::kInvalidRequest);
    case kTooLong:
      return Refuse(NakCode::kInvalidRequest, WcStatus::kLocalLength);
    case kDenied:
      if (header.info().immediate) qp_.inbox.TakeReceive();
      return Refuse(NakCode::kAccess, WcStatus::kLocalAccess);
    case kBadReceive:
      return Refuse(NakCode::kOperational, WcStatus::kLocalProtection);
    case kPlaced:
      break;
  }
  Consume(1, header.info().last);
  if (header.ack_request || header.fecn) RequestAck(first_of_batch || header.fecn);
}

// RC-54
bool Responder::CheckResources(const char* name) {
  if (qp_.attributes.max_dest_rd_atomic > 0) return true;
  RefuseAsInvalid(name, "came to a QP whose max_dest_rd_atomic is 0");
  return false;
}

bool Responder::CheckRequest(const char* name, Access right) {
  if (right & (kRemoteRead | kRemoteAtomic) && !CheckResources(name)) return false;
  const char* why = qp_.inbox.in_message()           ? "arrived in the middle of a message"
                    : right & ~qp_.attributes.access ? "is not allowed by the QP's access flags"
                    : !ack_queue_.has_room()         ? "is one too many for the ack queue"
                                                     : nullptr;
  if (why != nullptr) RefuseAsInvalid(name, why);
  return why == nullptr;
}

AckQueue::Index Responder::Accept(AckEntry entry, uint32_t psns) {
  entry.first_psn = entry.psn = entry.next_psn = entry.unsent_psn = r_psn_;
  entry.lpsn = r_psn_ + psns - 1;
  entry.due = true;
  entries_accepted_ += entry.kind != AckEntry::Kind::kNegotiation;
  entry.ordinal = entries_accepted_;
  // Its response acknowledges all before it, but an extension's may be long in coming.
  entry.ack_before =
      std::exchange(acks_deferred_, 0) > 0 && entry.kind == AckEntry::Kind::kExtension;
  Consume(psns, /*ends_message=*/true);
  qp_.Wake();
  return ack_queue_.Push(std::move(entry));
}

void Responder::OnRead(const Header& header) {
  const char* name = header.info().name;
  if (!CheckRequest(name, kRemoteRead)) return;
  const uint32_t psns = PacketsFor(header.reth.length, qp_.attributes.mtu);
  if (psns > kMask24 / 2) return RefuseAsInvalid(name, "spans half of all PSNs");  // RC-11
  AckEntry entry{
      .kind = AckEntry::Kind::kRead, .opcode = header.opcode, .length = header.reth.length};
  if (!qp_.ReferenceForPeer(Holder::kIncomingRead, header.reth, entry.mr)) {
    return Refuse(NakCode::kAccess);
  }
  Accept(std::move(entry), psns);
  ++qp_.env.served.reads;
  read_depth_.OnRequest(header);
}

void Responder::OnAtomic(const Packet& packet) {
  const Header& header = packet.header;
  const char* name = header.info().name;
  if (!CheckRequest(name, 0)) return;
  if (connection_.extension != nullptr) {
    if (const std::optional<uint64_t> answer = connection_.extension->Negotiate(header)) {
      Accept({.kind = AckEntry::Kind::kNegotiation, .opcode = header.opcode, .result = *answer}, 1);
      return;
    }
  }
  const bool write = header.opcode == Opcode::kAtomicWrite;
  if (!CheckRequest(name, write ? kRemoteWrite : kRemoteAtomic)) return;
  if (write && !CheckResources(name)) return;
  if (header.reth.address % sizeof(uint64_t) != 0)
    return RefuseAsInvalid(name, "is not aligned to 8");
  if (write && packet.payload.size() != sizeof(uint64_t))
    return RefuseAsInvalid(name, "is not 8 bytes");
  const std::optional<uint64_t> before = Execute(packet);
  if (!before) return Refuse(NakCode::kAccess);
  Accept({.kind = AckEntry::Kind::kAtomic, .opcode = header.opcode, .result = *before}, 1);
  ++qp_.env.served.atomics;
  read_depth_.OnRequest(header);
}

// RC-49, RC-89
std::optional<uint64_t> Responder::Execute(const Packet& atomic) {
  const Header& header = atomic.header;
  const bool write = header.opcode == Opcode::kAtomicWrite;
  MrRef word;
  if (!qp_.ReferenceForPeer(write ? Holder::kIncomingWrite : Holder::kIncomingAtomic,
                            {header.reth.address, header.reth.rkey, sizeof(uint64_t)}, word)) {
    return std::nullopt;
  }
  if (write) {
    return qp_.memory.UpdateWord(word, Operation::kAtomicWrite,
                                 LoadNative<uint64_t>(atomic.payload.data()), 0);
  }
  const bool add = header.opcode == Opcode::kFetchAdd;
  return qp_.memory.UpdateWord(word, add ? Operation::kFetchAdd : Operation::kCompareSwap,
                               header.swap_or_add, header.compare);
}

// RC-61, RC-62
void Responder::OnDuplicateMessage(Psn psn) {
  ForgetSentNak();
  const std::optional<AckQueue::Index> next = ack_queue_.FindFirstAfter(psn);
  if (!next) return RequestAck(/*promptly=*/false);
  ack_queue_[*next].ack_before = true;
  ack_queue_.ReplayAtomicsFrom(*next);
  qp_.Wake();
}

// RC-58, RC-59
void Responder::OnDuplicateRead(Psn psn, const Header& header) {
  if (qp_.env.Planted(Mutant::kDuplicateResetsMessage)) qp_.inbox.AbandonMessage();
  const std::optional<AckQueue::Index> index = ack_queue_.FindPrevEntry(psn);
  if (!index) return;
  AckEntry& entry = ack_queue_[*index];
  std::optional<Pd> pd;
  if (header.transport == Transport::kXrc) {  // RC-107
    const Srq* srq = qp_.FindSrq(header.srq());
    if (srq == nullptr) return;
    pd = srq->pd();
  }
  if (entry.kind != AckEntry::Kind::kRead || psn > entry.lpsn ||
      (psn - entry.psn) * qp_.attributes.mtu + header.reth.length != entry.length ||
      !qp_.ReferenceForPeer(Holder::kIncomingRead, header.reth, entry.mr, /*duplicate=*/true, pd)) {
    return;
  }
  qp_.Note(Mark::kReadReplayed);
  entry.psn = psn;
  entry.length = header.reth.length;
  Replay(*index, psn);
}

// RC-60
void Responder::OnDuplicateAtomic(Psn psn, const Packet& packet) {
  const std::optional<AckQueue::Index> index = ack_queue_.FindPrevEntry(psn);
  if (!index) return;
  AckEntry& entry = ack_queue_[*index];
  if (!entry.has_saved_result() || entry.psn != psn || entry.opcode != packet.header.opcode) return;
  if (entry.kind == AckEntry::Kind::kAtomic && qp_.env.Planted(Mutant::kAtomicReexecuted)) {
    entry.result = Execute(packet).value_or(0);
  }
  qp_.Note(Mark::kAtomicReplayed);
  Replay(*index, psn);
}

void Responder::Replay(AckQueue::Index index, Psn from) {
  AckEntry& entry = ack_queue_[index];
  entry.next_psn = from;
  entry.due = true;
  ack_queue_.ReplayAtomicsFrom(index);
  ForgetSentNak();
  qp_.Wake();
}

void Responder::Rewind(AckQueue::Index last_kept, Psn psn) {
  const int64_t forgotten = ack_queue_.r_head() - (last_kept + 1);
  ack_queue_.Truncate(last_kept + 1);
  r_msn_ += -forgotten;
  entries_accepted_ -= forgotten;
  r_psn_ = psn;
}

}  // namespace softrvt::rvt
