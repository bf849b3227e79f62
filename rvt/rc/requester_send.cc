#include <algorithm>

#include "rvt/core/packet_run.h"
#include "rvt/rc/connection.h"
#include "rvt/wire/bytes.h"

namespace softrvt::rvt {
namespace {

using Kind = Request::Kind;

constexpr int64_t kPacketsPerAck = 16;  // RC-16
constexpr uint32_t kReadsPerWindow = 4;

}  // namespace

Requester::Requester(Connection& connection)
    : connection_(connection),
      qp_(connection.qp),
      window_(*connection.window),
      waiter_([this] { qp_.Wake(); }),
      inbound_(*connection.inbound_window, connection.sink_budget, [this] { qp_.Wake(); }),
      ack_timer_(
          qp_, connection.adaptive, [this] { OnAckTimeout(); }, [this] { OnProbeDue(); }),
      rnr_timer_(qp_.env.clock, [this] {
        qp_.NoteExpiry(TimerKind::kRnr);
        qp_.Wake();
      }) {}

void Requester::Start(uint32_t first_psn) {
  s_psn_ = s_next_psn_ = unsent_psn_ = burst_end_ = Psn(first_psn);
  s_last_psn_ = s_psn_ - 1;
  s_retry_ = qp_.attributes.retry_count;
  s_rnr_retry_ = qp_.attributes.rnr_retry;
}

void Requester::Stop() {
  ack_timer_.Stop();
  rnr_timer_.Stop();
  waiter_.Cancel();
  inbound_.Cancel();
  charges_.Clear();
  requests_.Clear();
}

// RC-17. In SQD the limit can be lowered to 0 under a WQE that was accepted.
bool Requester::at_rd_atomic_limit() const {
  return rd_atomic_outstanding_ >= std::max<uint32_t>(qp_.attributes.max_rd_atomic, 1);
}

bool Requester::awaits_negotiation() const {
  return !requests_.empty() && requests_.front().kind == Kind::kNegotiation;
}

// The retries that a negotiation used up alone must not be missing for the program's work (TID-10).
void Requester::OnPosted() {
  if (!awaits_negotiation() || qp_.sends.size() != 1) return;
  dormant_ = false;
  s_retry_ = qp_.attributes.retry_count;
}

bool Requester::WaitFor(Wait wait) {
  if (std::exchange(wait_, wait) == wait) return false;
  if (wait == Wait::kFence) qp_.Note(Mark::kFenceWait);
  if (wait == Wait::kCredit) qp_.Note(Mark::kCreditWait);
  if (wait == Wait::kInterlock) qp_.Note(Mark::kTidInterlock);
  if (wait == Wait::kWindow) qp_.Note(Mark::kWindowWait);
  return false;
}

void Requester::CheckCursors() const {
  SOFTRVT_INVARIANT(s_last_psn_ < s_psn_ && s_psn_ <= unsent_psn_ && unsent_psn_ <= s_next_psn_);
  SOFTRVT_INVARIANT(s_psn_ <= burst_end_ && burst_end_ <= s_next_psn_);
  SOFTRVT_INVARIANT(s_cur_ == requests_.limit()
                        ? s_psn_ == s_next_psn_
                        : requests_[s_cur_].psn <= s_psn_ && s_psn_ <= requests_[s_cur_].lpsn);
  SOFTRVT_INVARIANT(rd_atomic_outstanding_ <= requests_.size());
}

bool Requester::Build(PacketWriter& writer) {
  CheckCursors();
  if (rnr_timer_.running() || probe_sent_ || dormant_) return false;
  if (connection_.extension != nullptr && connection_.extension->HaltsRequests()) return false;
  if (s_cur_ == requests_.limit() && !StartRequest()) return false;

  Request& request = requests_[s_cur_];
  if (s_psn_ == burst_end_ && !OpenBurst(request)) return WaitFor(Wait::kWindow);
  const bool in_run = StartsRun(request);
  if (!(in_run ? BuildRun(writer, request) : BuildPacket(writer, request))) {
    // The error belongs to this WQE, so those before it must finish first.
    if (request.wqe == qp_.sends.s_last()) qp_.FailSends(WcStatus::kLocalProtection);
    return false;
  }
  wait_ = Wait::kNone;
  if (in_run) return true;
  request.sent = true;
  s_psn_ = request.kind == Kind::kMessage ? s_psn_ + 1 : request.lpsn + 1;
  unsent_psn_ = std::max(unsent_psn_, s_psn_);
  if (s_psn_ > request.lpsn) ++s_cur_;
  if (s_psn_ == burst_end_) ack_timer_.OnAnswerDue();
  probe_sent_ = std::exchange(probe_next_, false);
  return true;
}

bool Requester::StartRequest() {
  QpExtension* extension = connection_.extension.get();
  if (!planned_) {
    if (qp_.state() != QpState::kRts) return false;
    if (extension != nullptr && extension->WantsToNegotiate()) {
      Enqueue({.kind = Kind::kNegotiation, .bytes_per_psn = 1}, /*consumes_receive=*/false);
      return true;
    }
    if (!StartWqe()) return false;
  }

  const SendQueue::Index index = qp_.sends.s_tail() - 1;
  const Wqe& wqe = qp_.sends[index];
  const uint32_t length = NextRequestLength(wqe);
  const Request request{.kind = plan_.kind,
                        .ends_wqe = *planned_ + length == wqe.length,
                        .wqe = index,
                        .psn = s_next_psn_,
                        .offset = *planned_,
                        .length = length,
                        .bytes_per_psn = plan_.bytes_per_psn};
  if (request.counts_as_rd_atomic() && at_rd_atomic_limit()) return WaitFor(Wait::kRdAtomic);
  if (request.kind == Kind::kExtensionRead && !extension->AdmitRead(request))
    return WaitFor(Wait::kResources);

  if (request.kind == Kind::kRead && request.offset > 0) qp_.Note(Mark::kReadSplit);
  planned_ = request.ends_wqe ? std::nullopt : std::optional(*planned_ + length);
  Enqueue(request, ConsumesReceive(wqe.operation()));
  return true;
}

// RC-98. The peer answers a READ request at full rate, so only its size can limit what is in
// flight.
uint32_t Requester::NextRequestLength(const Wqe& wqe) const {
  const uint32_t length = std::min(plan_.bytes_per_request, wqe.length - *planned_);
  const Window& window = *connection_.inbound_window;
  if (plan_.grain == 0 || !window.reduced()) return length;
  const uint32_t requests = std::clamp<uint32_t>(qp_.attributes.max_rd_atomic, 1, kReadsPerWindow);
  const uint32_t packets = window.limit() / requests / Budget::CostOf(qp_.attributes.mtu, 1);
  return std::min(length, std::max(packets * qp_.attributes.mtu / plan_.grain, 1U) * plan_.grain);
}

bool Requester::StartWqe() {
  const Wqe* wqe = qp_.sends.Next();
  if (wqe == nullptr) return WaitFor(Wait::kNone);
  if (wqe->request.fenced && rd_atomic_outstanding_ > 0 &&
      !qp_.env.Planted(Mutant::kFenceIgnored)) {
    return WaitFor(Wait::kFence);
  }
  // With nothing outstanding no ACK will bring credit, so then one message goes without (RC-44).
  if (ConsumesReceive(wqe->operation()) && !unlimited_credit_ && s_ssn_ > s_lsn_ + 1 &&
      !requests_.empty()) {
    return WaitFor(Wait::kCredit);
  }
  plan_ = PlanFor(*wqe);
  if (plan_.kind != Kind::kMessage && at_rd_atomic_limit()) return WaitFor(Wait::kRdAtomic);
  if (connection_.extension != nullptr) {
    const Wait wait = connection_.extension->Consider(*wqe, plan_);
    if (wait != Wait::kNone) return WaitFor(wait);
  }
  qp_.sends.Start();
  planned_ = 0;
  return true;
}

Plan Requester::PlanFor(const Wqe& wqe) const {
  const uint32_t mtu = qp_.attributes.mtu;
  if (IsMessage(wqe.operation())) return {.kind = Kind::kMessage, .bytes_per_psn = mtu};
  if (wqe.operation() != Operation::kRead) return {.kind = Kind::kAtomic, .bytes_per_psn = mtu};
  // Several requests fit the budget, so that the next is on its way while one is answered (RC-96).
  const uint32_t packets =
      std::max(connection_.sink_budget.limit() / kReadsPerWindow / Budget::CostOf(mtu, 1), 1U);
  return {
      .kind = Kind::kRead, .bytes_per_request = packets * mtu, .bytes_per_psn = mtu, .grain = mtu};
}

// RC-10, RC-43
void Requester::Enqueue(const Request& planned, bool consumes_receive) {
  Request& request = requests_.Reuse() = planned;
  request.psn = s_next_psn_;
  s_next_psn_ += PacketsFor(planned.length, planned.bytes_per_psn);
  request.lpsn = s_next_psn_ - 1;
  if (s_next_psn_.wire() < request.psn.wire()) qp_.Note(Mark::kPsnWrapped);
  s_ssn_ += 1;
  if (!consumes_receive) s_lsn_ += 1;
  rd_atomic_outstanding_ += request.counts_as_rd_atomic();
}

// Pays for the packets up to the next AckReq before any of them leaves. Every byte of a window is
// thus behind an AckReq that will free it, however many QPs share the window (RC-21).
bool Requester::OpenBurst(const Request& request) {
  Psn end = request.lpsn + 1;
  Psn frees = s_psn_;
  uint32_t cost = Budget::CostOf(0, 1);
  if (request.kind == Kind::kMessage && s_psn_ < request.lpsn) {
    const int64_t index = s_psn_ - request.psn;
    const int64_t to_ack = index == 0 ? kPacketsPerAck : -index & (kPacketsPerAck - 1);
    const int64_t half_window = window_.limit() / 2 / Budget::CostOf(request.bytes_per_psn, 1);
    const int64_t packets =
        probe_next_ ? 1 : std::min(to_ack + 1, std::max<int64_t>(half_window, 1));
    end = std::min(end, s_psn_ + packets);
  }
  if (request.kind == Kind::kMessage || request.is_read()) {
    frees = end - 1;
    const uint32_t bytes =
        request.BytesBefore(frees) + request.BytesAt(frees) - request.BytesBefore(s_psn_);
    cost = Budget::CostOf(bytes, end - s_psn_);
  }

  // A sink may rightly be slow to answer a TID WRITE's REQ.
  const bool measures = frees >= in_doubt_until_ && request.kind != Kind::kExtensionWrite;
  Charge charge{.psn = frees, .sent = measures ? qp_.env.clock.now() : kNever};
  if (probe_next_) {
    charge.lease = WindowOf(request).TakeRegardless(cost);
  } else if (request.is_read()) {
    InboundLease inbound = inbound_.Take(cost);
    charge.lease = std::move(inbound.window);
    charge.sink = std::move(inbound.sink);
  } else {
    charge.lease = window_.Take(waiter_, cost);
  }
  if (!charge.lease) return false;
  charges_.Push(std::move(charge));
  burst_end_ = end;
  return true;
}

// A message's MIDDLE packets are alike up to the next AckReq. Retransmissions go one by one.
bool Requester::StartsRun(const Request& request) const {
  return request.kind == Kind::kMessage && s_psn_ > request.psn && s_psn_ + 2 < burst_end_ &&
         s_psn_ == unsent_psn_ && !qp_.sends[request.wqe].request.inline_data;
}

bool Requester::BuildRun(PacketWriter& writer, const Request& request) {
  const Wqe& wqe = qp_.sends[request.wqe];
  const bool send = IsSend(wqe.operation());
  Header header = connection_.NewHeader(s_psn_);
  header.set_srq(wqe.request.remote_srq);
  header.opcode = send ? Opcode::kSendMiddle : Opcode::kWriteMiddle;
  PacketRun run(writer, qp_.attributes.route, writer.Begin(header, request.bytes_per_psn),
                burst_end_ - 1 - s_psn_);
  for (size_t i = 1; i < run.size(); ++i) Store32(&run[i][kPsnOffset], (s_psn_ + i).wire());

  const size_t filled = wqe.sges.Read(qp_.memory, request.BytesBefore(s_psn_), run.Payloads());
  for (size_t i = 0; i < filled; ++i, s_psn_ += 1) {
    run.Finish(i, qp_.TagRequest(send ? PacketKind::kSend : PacketKind::kWrite, request.wqe,
                                 request.BytesBefore(s_psn_), /*last=*/false,
                                 /*retransmission=*/false));
  }
  unsent_psn_ = s_psn_;
  return filled == run.size();
}

bool Requester::BuildPacket(PacketWriter& writer, const Request& request) {
  if (request.kind == Kind::kMessage) {
    Header header = connection_.NewHeader(s_psn_);
    header.set_srq(qp_.sends[request.wqe].request.remote_srq);
    header.ack_request = s_psn_ + 1 == burst_end_;
    return BuildMessagePacket(writer, qp_, request.wqe, request.BytesBefore(s_psn_), header,
                              /*retransmission=*/s_psn_ < unsent_psn_);
  }
  if (request.kind >= Kind::kNegotiation) {
    connection_.extension->BuildRequest(writer, request, s_psn_, request.sent);
  } else {
    BuildReadOrAtomic(writer, request);
  }
  return true;
}

void Requester::BuildReadOrAtomic(PacketWriter& writer, const Request& request) {
  const Wqe& wqe = qp_.sends[request.wqe];
  Header header = connection_.NewHeader(s_psn_);
  header.set_srq(wqe.request.remote_srq);
  header.ack_request = true;
  header.reth = RethFrom(wqe, request, s_psn_);
  header.swap_or_add = wqe.request.swap_or_add;
  if (request.kind == Kind::kRead) {
    header.opcode = Opcode::kReadRequest;
    if (s_psn_ != request.psn) qp_.Note(Mark::kReadResumed);
    if (qp_.env.Planted(Mutant::kReadRetryKeepsAddress))
      header.reth.address -= request.BytesBefore(s_psn_);
  } else if (wqe.operation() == Operation::kCompareSwap) {
    header.opcode = Opcode::kCompareSwap;
    header.compare = wqe.request.compare;
  } else {
    header.opcode =
        wqe.operation() == Operation::kFetchAdd ? Opcode::kFetchAdd : Opcode::kAtomicWrite;
  }
  const MutableBytes payload = writer.Begin(header, header.info().payload ? sizeof(uint64_t) : 0);
  if (!payload.empty()) StoreNative(payload.data(), wqe.request.swap_or_add);

  const PacketKind kind =
      request.kind == Kind::kRead ? PacketKind::kReadRequest : PacketKind::kAtomic;
  connection_.Send(writer,
                   qp_.TagRequest(kind, request.wqe, request.offset + request.BytesBefore(s_psn_),
                                  request.ends_wqe, request.sent));
}

std::string Requester::DescribeWait() const {
  if (qp_.sends.size() == 0) return {};
  const Wqe& oldest = qp_.sends[qp_.sends.s_last()];
  std::string text =
      Format("%zu sends are unfinished, the oldest a %s with wr_id %#llx", qp_.sends.size(),
             Name(oldest.operation()), static_cast<unsigned long long>(oldest.request.wr_id));
  if (rnr_timer_.running() || peer_not_ready_) {
    return text + Format("; the peer was not ready (RNR) for PSN %#x", (s_last_psn_ + 1).wire());
  }
  if (s_psn_ > s_last_psn_ + 1) {
    text +=
        Format("; waits for the response to PSN %#x from QP %#x, with %u of %u retries left%s",
               (s_last_psn_ + 1).wire(), Raw(qp_.attributes.destination_qpn), s_retry_,
               qp_.attributes.retry_count, qp_.attributes.timeout == 0 ? " but no timeout" : "");
  }
  static constexpr const char* kWaits[] = {
      "",
      "; the next is fenced behind a READ or atomic",
      "; the next waits for the peer to post a receive",
      "; the next waits because max_rd_atomic are outstanding",
      "; the next waits for an earlier TID RDMA transfer",
      "; the next waits for TID resources",
      "; the next waits for room in the window",
  };
  return text + kWaits[Raw(wait_)];
}

}  // namespace softrvt::rvt
