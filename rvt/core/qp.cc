#include "rvt/core/qp.h"

#include <bit>

namespace softrvt::rvt {
namespace {

bool MayChange(QpState from, QpState to) {
  using enum QpState;
  switch (to) {
    case kReset:
      return true;
    case kInit:
      return from == kReset || from == kInit;
    case kRtr:
      return from == kInit;
    case kRts:
      return from == kRtr || from == kRts || from == kSqd || from == kSqe;
    case kSqd:
      return from == kRts || from == kSqd;
    case kError:
      return from != kReset;
    default:
      return false;
  }
}

}  // namespace

Qp::Qp(Environment& environment, Memory& device_memory, QpHome& home, const QpInit& creation,
       uint32_t ordinal)
    : env(environment),
      memory(device_memory),
      init(creation),
      sends(*this),
      receives(init.srq != nullptr ? *init.srq : own_receives_),
      inbox(*this),
      home_(home),
      ordinal_(ordinal),
      own_receives_(env, init.qpn, init.pd, init.max_receive_wr, init.max_receive_sge) {
  if (init.send_cq != nullptr) ++init.send_cq->users;
  if (init.receive_cq != nullptr) ++init.receive_cq->users;
  if (init.srq != nullptr) ++init.srq->users;
  env.events.Emit(Topic::kQps, [&](Observer& o) { o.OnQpCreated(init); });
}

Qp::~Qp() {
  Reset();
  if (init.send_cq != nullptr) --init.send_cq->users;
  if (init.receive_cq != nullptr) --init.receive_cq->users;
  if (init.srq != nullptr) --init.srq->users;
  env.events.Emit(Topic::kQps, [&](Observer& o) { o.OnQpDestroyed(qpn()); });
}

QpAttributes Qp::Query() const {
  QpAttributes result = attributes;
  if (service_ != nullptr) service_->QueryPsns(result);
  return result;
}

Status Qp::Check(const QpAttributes& wanted) const {
  if (!MayChange(state(), wanted.state)) {
    return env.events.Refuse(qpn(), "a QP cannot go from %s to %s", Name(state()),
                             Name(wanted.state));
  }
  const struct {
    const char* name;
    unsigned value, limit;
  } ranges[] = {
      {"timeout", wanted.timeout, 31},
      {"retry_cnt", wanted.retry_count, 7},
      {"rnr_retry", wanted.rnr_retry, 7},
      {"min_rnr_timer", wanted.min_rnr_timer, 31},
      {"max_rd_atomic", wanted.max_rd_atomic, init.rd_atomic_limit},
      {"max_dest_rd_atomic", wanted.max_dest_rd_atomic, init.dest_rd_atomic_limit},
      {"dest_qp_num", Raw(wanted.destination_qpn), kMask24},
  };
  for (const auto& [name, value, limit] : ranges) {
    if (value > limit) return env.events.Refuse(qpn(), "%s is %u, above %u", name, value, limit);
  }
  if (!std::has_single_bit(wanted.mtu) || wanted.mtu < 256 || wanted.mtu > 4096) {
    return env.events.Refuse(qpn(), "%u is not a path MTU", wanted.mtu);
  }
  return Status::kOk;
}

// Takes over the attributes that this transition may change, except the state.
void Qp::Adopt(const QpAttributes& wanted) {
  const QpAttributes old = std::exchange(attributes, wanted);
  attributes.state = old.state;
  attributes.draining = old.draining && wanted.state == QpState::kSqd;
  attributes.rq_psn &= kMask24;
  attributes.sq_psn &= kMask24;
  if (old.state < QpState::kRtr) return;
  attributes.route = old.route;
  attributes.destination_qpn = old.destination_qpn;
  attributes.mtu = old.mtu;
  attributes.rq_psn = old.rq_psn;
  if (old.state > QpState::kRtr) attributes.sq_psn = old.sq_psn;
}

Status Qp::Modify(const QpAttributes& wanted) {
  if (const Status status = Check(wanted); status != Status::kOk) return status;
  const QpState before = state();
  if (wanted.state == QpState::kReset) {
    Reset();
    attributes = {.state = before};
    SetState(QpState::kReset);
    return Status::kOk;
  }
  if (wanted.state == QpState::kError) {
    SayFarewell();
    EnterError(WcStatus::kFlushed, WcStatus::kFlushed);
    return Status::kOk;
  }

  Adopt(wanted);
  SetState(wanted.state);
  if (before == state()) return Status::kOk;
  if (state() == QpState::kRtr) service_ = home_.NewService(*this);
  if (state() == QpState::kRts) {
    service_->OnReadyToSend(before);
    Wake();
  }
  if (state() == QpState::kSqd) {
    attributes.draining = true;
    if (!sends.has_started_work()) OnSendsDrained();
  }
  return Status::kOk;
}

void Qp::SetState(QpState state) {
  const QpState before = std::exchange(attributes.state, state);
  env.events.Emit(Topic::kQps, [&](Observer& o) { o.OnQpState(qpn(), before, attributes); });
}

void Qp::OnSendsDrained() {
  if (std::exchange(attributes.draining, false) && attributes.notify_drained) {
    Raise(AsyncEvent::kSqDrained);
  }
}

void Qp::SayFarewell() {
  if (!takes_packets()) return;
  PacketWriter writer = PartingWriter();
  saying_farewell_ = true;
  service_->SayFarewell(writer);
  saying_farewell_ = false;
}

void Qp::Reset() {
  SayFarewell();
  if (service_ != nullptr) service_->Stop();
  service_.reset();
  sends.Discard();
  inbox.Discard();
  own_receives_.Discard();
  established_ = false;
  Unlink();
}

void Qp::EnterError(WcStatus send_status, WcStatus receive_status) {
  if (state() == QpState::kError) return;
  attributes.draining = false;
  SetState(QpState::kError);
  if (service_ != nullptr) service_->Stop();
  // The completion that names the cause comes first, should both queues share a CQ.
  if (receive_status != WcStatus::kFlushed) inbox.Fail(receive_status);
  sends.Flush(send_status);
  inbox.Fail(WcStatus::kFlushed);
  inbox.FlushPosted();
  if (init.srq != nullptr) Raise(AsyncEvent::kLastWqeReached);
}

void Qp::FailSends(WcStatus status) {
  if (IsReliable(init.type)) return EnterError(status, WcStatus::kFlushed);
  attributes.draining = false;
  SetState(QpState::kSqe);
  sends.Flush(status);
}

void Qp::FailReceives(WcStatus status) { EnterError(WcStatus::kFlushed, status); }

void Qp::FailIfItUses(MrId mr, Key key) {
  const bool serving = takes_packets() && service_->StillNeeds(mr);
  Problem problem{.kind = ProblemKind::kDeregisteredInUse, .qpn = qpn(), .key = key};
  const char* user = "a request of the peer";
  if (const Wqe* wqe = sends.FindUserOf(mr)) {
    problem.work = wqe->id;
    problem.wr_id = wqe->request.wr_id;
    user = Name(wqe->operation());
  } else if (inbox.holds(mr) && inbox.has_receive()) {
    problem.work = inbox.receive()->id;
    problem.wr_id = inbox.receive()->wr_id;
    user = Name(Operation::kReceive);
  } else if (!serving && !inbox.holds(mr)) {
    return;
  }
  env.events.Report(problem, "key %#x was deregistered while %s was using it, so the QP fails",
                    Raw(key), user);
  SayFarewell();
  FailReceives(WcStatus::kLocalProtection);
}

Status Qp::PostSend(const SendRequest& request) {
  const Status status = sends.Post(request);
  if (status == Status::kOk && takes_packets()) {
    service_->OnPosted();
    Wake();
  }
  return status;
}

Status Qp::PostReceive(const ReceiveRequest& request) {
  if (shares_receives()) return env.events.Refuse(qpn(), "this QP takes its receives from an SRQ");
  if (state() == QpState::kReset) return env.events.Refuse(qpn(), "a receive was posted in RESET");
  if (const Status status = receives.Check(request); status != Status::kOk) return status;
  receives.Post(request, init.receive_cq->NextWorkId());
  if (state() == QpState::kError) inbox.FlushPosted();
  return Status::kOk;
}

void Qp::NoteExpiry(TimerKind timer) const {
  env.events.Emit(Topic::kRecovery, [&](Observer& o) { o.OnTimerExpired(qpn(), timer); });
}

void Qp::NoteFirstRequest() {
  if (state() == QpState::kRtr && !std::exchange(established_, true)) {
    Raise(AsyncEvent::kCommunicationEstablished);
  }
}

void Qp::Complete(Cq& cq, const Cq::Entry& entry) {
  if (entry.completion.status != WcStatus::kSuccess) [[unlikely]] {
    env.events.Emit(Topic::kErrors, [&](Observer& o) { o.OnCompletionError(entry.completion); });
  }
  if (!cq.Push(entry) && state() != QpState::kError) home_.overrun_qps.push_back(qpn());
}

bool Qp::ReferenceForPeer(Holder holder, const Reth& range, MrRef& reference, bool duplicate,
                          std::optional<Pd> pd) {
  const Access needed = holder == Holder::kIncomingRead     ? kRemoteRead
                        : holder == Holder::kIncomingAtomic ? kRemoteAtomic
                                                            : kRemoteWrite;
  return memory.Reference(
      {.qpn = qpn(), .pd = pd.value_or(inbox.pd()), .holder = holder, .duplicate = duplicate},
      {range.address, range.length, range.rkey}, needed, reference);
}

PacketTag Qp::TagData(PacketKind kind, uint64_t work_ordinal, uint32_t offset, bool last,
                      bool retransmission) {
  return {.qpn = qpn(),
          .qp_ordinal = ordinal_,
          .kind = kind,
          .last = last,
          .retransmission = retransmission,
          .farewell = saying_farewell_,
          .work_ordinal = work_ordinal,
          .offset = offset,
          .attempt = retransmission ? ++attempts_ : 0};
}

PacketTag Qp::TagRequest(PacketKind kind, SendQueue::Index wqe, uint32_t offset, bool last,
                         bool retransmission) {
  PacketTag tag = TagData(kind, wqe + 1, offset, last, retransmission);
  tag.work = sends[wqe].id;
  return tag;
}

PacketTag Qp::TagControl(PacketKind kind, bool retransmission) {
  PacketTag tag = TagData(kind, 0, 0, /*last=*/true, /*retransmission=*/true);
  tag.retransmission = retransmission;
  return tag;
}

std::string Qp::DescribeWait() const {
  std::string text = takes_packets() ? service_->DescribeWait() : "";
  auto add = [&](const std::string& clause) { text += (text.empty() ? "" : "; ") + clause; };
  if (state() == QpState::kSqd && sends.size() > 0) add("new sends wait for the QP to leave SQD");
  if (inbox.in_message()) {
    add(Format("waits for the rest of a message, after %u bytes", inbox.placed_bytes()));
  } else if (own_receives_.size() > 0) {
    add(Format(takes_packets() ? "%zu receives wait for the peer to send"
                               : "%zu receives wait for the QP to reach RTR",
               own_receives_.size()));
  }
  if (text.empty()) return text;
  return Format("QP %#x (%s, %s): ", Raw(qpn()), Name(init.type), Name(state())) + text + "\n";
}

}  // namespace softrvt::rvt
