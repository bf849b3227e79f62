#include "rvt/core/send_queue.h"

#include <cinttypes>
#include <cstring>

#include "rvt/core/qp.h"

namespace softrvt::rvt {
namespace {

bool Supports(QpType type, Operation operation) {
  if (operation == Operation::kSend || operation == Operation::kSendWithImmediate) return true;
  if (type == QpType::kUc) return IsWrite(operation) || IsLocal(operation);
  return IsReliable(type) && operation < Operation::kReceive;
}

bool IsInline(const SendRequest& request) {
  return request.inline_data && IsMessage(request.operation);
}

std::span<const Sge> SgesInUse(const SendRequest& request) {
  if (IsMessage(request.operation) || request.operation == Operation::kRead) return request.sges;
  return request.sges.first(IsFetchingAtomic(request.operation) && !request.sges.empty());
}

uint64_t LengthOf(std::span<const Sge> sges) {
  uint64_t length = 0;
  for (const Sge& sge : sges) length += sge.length;
  return length;
}

bool CopyInline(Host& host, std::span<const Sge> sges, std::vector<uint8_t>& data) {
  data.clear();
  for (const Sge& sge : sges) {
    if (sge.length == 0) continue;
    data.resize(data.size() + sge.length);
    if (!host.ReadMemory(MrId{}, sge.address, MutableBytes(data).last(sge.length))) return false;
  }
  return true;
}

Duration NextHold(Environment& env) {
  constexpr uint32_t kLongHolds = 8;
  const Config& config = env.config;
  if (env.long_holds == kLongHolds) return config.send_completion_delay;
  ++env.long_holds;
  return std::max(config.send_completion_delay, config.first_completions_delay);
}

}  // namespace

SendQueue::SendQueue(Qp& qp)
    : qp_(qp), hold_timer_(qp.env.clock, [this] { DeliverHeld(qp_.env.clock.now()); }) {}

uint32_t SendQueue::free_slots() const {
  return qp_.init.max_send_wr -
         (wqes_.limit() - (held_.empty() ? freed_.count : FreedButForHolds()));
}

// Without the hold, the program would have polled it by now, or been woken to.
bool SendQueue::IsOverdue(const HeldCompletion& held) const {
  return held.polls != qp_.init.send_cq->polls() || qp_.init.send_cq->armed();
}

uint64_t SendQueue::FreedButForHolds() const {
  uint64_t count = freed_.count;
  for (auto i = held_.first(); i != held_.limit() && IsOverdue(held_[i]); ++i) {
    count = std::max(count, held_[i].entry.frees);
  }
  return count;
}

// A hold must not be the cause of a refusal. False if it is not.
bool SendQueue::CutHoldShort() {
  for (auto i = held_.first(); i != held_.limit() && IsOverdue(held_[i]); ++i) {
    HeldCompletion& held = held_[i];
    held.due = qp_.env.clock.now();
    if (held.entry.frees <= freed_.count) continue;
    freed_.count = held.entry.frees;
    const Completion& completion = held.entry.completion;
    qp_.env.events.Report(
        {ProblemKind::kHoldCutShort, qp_.qpn(), completion.id, completion.wr_id},
        "a send was posted to a full queue (max_send_wr is %u), and would be refused if this "
        "completion came late",
        qp_.init.max_send_wr);
    DeliverHeld(held.due);
    return true;
  }
  return false;
}

Status SendQueue::Check(const SendRequest& request) const {
  return Check(request, LengthOf(SgesInUse(request)));
}

Status SendQueue::Check(const SendRequest& request, uint64_t length) const {
  auto refuse = [&](const char* format, auto... values) {
    return qp_.env.events.Refuse(qp_.qpn(), format, Name(request.operation), values...);
  };
  const QpInit& init = qp_.init;
  if (init.send_cq == nullptr) return refuse("%s posted to an XRC QP that only receives");
  if (qp_.state() < QpState::kRts) return refuse("%s posted in %s, before RTS", Name(qp_.state()));
  if (!Supports(init.type, request.operation))
    return refuse("%s posted to a %s QP", Name(init.type));
  if (IsInline(request)) {
    if (length > init.max_inline_bytes) {
      return refuse("%s has %" PRIu64 " inline bytes, and max_inline_data is %u", length,
                    init.max_inline_bytes);
    }
  } else if (request.sges.size() > init.max_send_sge) {
    return refuse("%s has %zu SGEs, and max_send_sge is %u", request.sges.size(),
                  init.max_send_sge);
  }
  if (length > kMaxMessageBytes) return refuse("%s of %" PRIu64 " bytes is above 2 GiB", length);
  if (init.type == QpType::kUd && request.destination == nullptr) {
    return refuse("%s on a UD QP has no address handle");
  }
  if (request.operation == Operation::kBindWindow && request.binding == nullptr) {
    return refuse("%s names no window");
  }
  if (IsMessage(request.operation) || IsLocal(request.operation)) return Status::kOk;

  if (qp_.attributes.max_rd_atomic == 0 && qp_.state() != QpState::kError) {
    return refuse("%s posted to a QP whose max_rd_atomic is 0");
  }
  if (IsFetchingAtomic(request.operation) && (length < 8 || request.sges[0].address % 8 != 0)) {
    return refuse("%s needs a first SGE of 8 bytes, aligned to 8");
  }
  return Status::kOk;
}

Status SendQueue::RefuseAsFull(const SendRequest& request) const {
  const bool stuck = signaled_limit_ <= freed_.count && qp_.init.max_send_wr > 0;
  qp_.env.events.Report(
      {.kind = stuck ? ProblemKind::kSendQueueNeverSignaled : ProblemKind::kSendQueueFull,
       .qpn = qp_.qpn(),
       .work = size() > 0 ? wqes_.back().id : WorkId{},
       .wr_id = request.wr_id},
      "the send queue is full: max_send_wr is %u, and %s", qp_.init.max_send_wr,
      stuck ? "no request in it is signaled, so no slot will ever be freed"
            : "a slot is freed only when its completion, or a later one, is polled");
  return Status::kFull;
}

Status SendQueue::Post(const SendRequest& request) {
  const std::span<const Sge> sges = SgesInUse(request);
  const uint64_t length = LengthOf(sges);
  if (const Status status = Check(request, length); status != Status::kOk) return status;
  SOFTRVT_INVARIANT(freed_.count <= s_last() &&
                    wqes_.limit() - freed_.count <= qp_.init.max_send_wr);
  const bool full = wqes_.limit() - freed_.count == qp_.init.max_send_wr;
  if (full && !CutHoldShort()) return RefuseAsFull(request);

  Wqe& wqe = wqes_.Reuse();
  if (IsInline(request) && !CopyInline(qp_.env.host, sges, wqe.inline_data)) {
    wqes_.PopBack();
    return qp_.env.events.Refuse(qp_.qpn(), "the inline data is not readable");
  }
  wqe.request = request;
  wqe.request.sges = {};
  wqe.request.inline_data = IsInline(request);
  wqe.request.signaled |= qp_.init.signal_all;
  if (auto* destination = std::exchange(wqe.request.destination, nullptr))
    wqe.destination = *destination;
  if (auto* binding = std::exchange(wqe.request.binding, nullptr)) wqe.binding = *binding;
  wqe.id = qp_.init.send_cq->NextWorkId();
  const bool atomic =
      IsFetchingAtomic(request.operation) || request.operation == Operation::kAtomicWrite;
  wqe.length = atomic ? sizeof(uint64_t) : length;
  wqe.failure = WcStatus::kSuccess;
  wqe.delayed = false;
  qp_.env.events.Emit(Topic::kWork, [&](Observer& o) {
    o.OnPosted({qp_.qpn(), wqe.id, request.wr_id, request.operation, sges, &request,
                wqe.request.signaled});
  });

  if (qp_.state() >= QpState::kSqe) {
    Flush(WcStatus::kFlushed);
    return Status::kOk;
  }
  if (request.fail_with != WcStatus::kSuccess) InjectFailure(wqe);
  if (wqe.failure == WcStatus::kSuccess) Prepare(wqe, sges);
  if (wqe.request.signaled || wqe.failure != WcStatus::kSuccess) signaled_limit_ = wqes_.limit();
  return Status::kOk;
}

Claimant SendQueue::ClaimantOf(const Wqe& wqe) const {
  return {qp_.qpn(), qp_.init.pd, Holder::kSendRequest, wqe.id, wqe.request.wr_id};
}

void SendQueue::InjectFailure(Wqe& wqe) {
  const WcStatus status = wqe.request.fail_with;
  const bool shows_rkey = !IsSend(wqe.operation()) && !IsLocal(wqe.operation()) && wqe.length > 0;
  if (status == WcStatus::kRemoteAccess && shows_rkey && IsReliable(qp_.init.type)) {
    wqe.request.rkey = Key{};
    return;
  }
  wqe.failure = status;
  qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn(), wqe.id, wqe.request.wr_id},
                        "%s will fail with %s, which was injected", Name(wqe.operation()),
                        Name(status));
}

void SendQueue::Prepare(Wqe& wqe, std::span<const Sge> sges) {
  if (IsLocal(wqe.operation())) {
    wqe.delayed = wqe.request.fenced || delayed_limit_ > s_last();
    if (wqe.delayed) {
      delayed_limit_ = wqes_.limit();
    } else {
      ApplyLocal(wqe);
    }
    return;
  }
  if (wqe.request.inline_data) return;
  wqe.sge_bits = 0;
  for (const Sge& sge : sges) wqe.sge_bits |= sge.length == 0 ? 0 : sge.address | sge.length;
  const Access needed = IsMessage(wqe.operation()) ? 0 : kLocalWrite;
  if (!wqe.sges.Reference(qp_.memory, ClaimantOf(wqe), sges, needed)) {
    wqe.failure = WcStatus::kLocalProtection;
  }
}

void SendQueue::ApplyLocal(Wqe& wqe) {
  wqe.delayed = false;
  if (wqe.operation() == Operation::kBindWindow) {
    if (!qp_.memory.Bind(ClaimantOf(wqe), wqe.binding)) wqe.failure = WcStatus::kWindowBind;
  } else {
    wqe.failure = qp_.memory.Invalidate(ClaimantOf(wqe), wqe.request.invalidate);
  }
}

const Wqe* SendQueue::Next() {
  while (s_tail_ != wqes_.limit() && qp_.state() == QpState::kRts) {
    Wqe& wqe = wqes_[s_tail_];
    const bool oldest = !has_started_work();
    if (wqe.delayed && oldest) ApplyLocal(wqe);
    if (wqe.failure != WcStatus::kSuccess && oldest) qp_.FailSends(wqe.failure);
    if (wqe.delayed || wqe.failure != WcStatus::kSuccess) break;
    if (!IsLocal(wqe.operation())) return &wqe;
    Start();
    if (oldest) RetireOldest();
  }
  return nullptr;
}

bool SendQueue::ReadPayload(const Wqe& wqe, uint32_t offset, MutableBytes into,
                            uint32_t* crc) const {
  if (!wqe.request.inline_data) return wqe.sges.Read(qp_.memory, offset, into, crc);
  if (!into.empty()) std::memcpy(into.data(), &wqe.inline_data[offset], into.size());
  if (crc != nullptr) *crc = Crc32(*crc, into);
  return true;
}

void SendQueue::RetireOldest() {
  SOFTRVT_INVARIANT(has_started_work());
  do {
    Retire(WcStatus::kSuccess);
  } while (has_started_work() && IsLocal(wqes_.front().operation()));
  if (!has_started_work()) qp_.OnSendsDrained();
}

Completion SendQueue::CompletionOf(const Wqe& wqe, WcStatus status) const {
  return {.wr_id = wqe.request.wr_id,
          .id = wqe.id,
          .time = qp_.env.clock.now(),
          .qpn = qp_.qpn(),
          .status = status,
          .operation = wqe.operation(),
          .length = wqe.length};
}

void SendQueue::Retire(WcStatus status) {
  Wqe& wqe = wqes_.front();
  wqe.sges.Release();
  wqes_.Recycle();
  qp_.env.events.Emit(Topic::kWork, [&](Observer& o) { o.OnRetired(CompletionOf(wqe, status)); });
  if (status == WcStatus::kSuccess && !wqe.request.signaled) return;

  const Cq::Entry entry{CompletionOf(wqe, status), &freed_, s_last()};
  const bool lends_buffers = IsMessage(wqe.operation()) && !wqe.request.inline_data;
  const bool holdable = status == WcStatus::kSuccess && lends_buffers;
  const Duration delay = holdable ? NextHold(qp_.env) : Duration(0);
  if (delay == Duration(0) && held_.empty()) return qp_.Complete(*qp_.init.send_cq, entry);
  held_.Push({entry, entry.completion.time + delay, qp_.init.send_cq->polls()});
  if (!hold_timer_.running()) hold_timer_.Start(delay);
}

// Nor may holds bunch completions up until they overrun a CQ that the program kept clear.
void SendQueue::DeliverHeld(Time until) {
  constexpr Duration kWaitForRoom = std::chrono::microseconds(100);
  for (; !held_.empty() && held_.front().due <= until; held_.Recycle()) {
    Cq& cq = *qp_.init.send_cq;
    const bool crowded = cq.full() || freed_.completions_unpolled >= qp_.init.max_send_wr;
    if (crowded && until != kNever && IsOverdue(held_.front())) {
      return hold_timer_.Start(kWaitForRoom);
    }
    held_.front().entry.completion.time = qp_.env.clock.now();  // a CQ's times never go backwards
    qp_.Complete(cq, held_.front().entry);
  }
  if (held_.empty()) {
    hold_timer_.Stop();
  } else {
    hold_timer_.Start(held_.front().due - until);
  }
}

void SendQueue::Flush(WcStatus oldest) {
  DeliverHeld(kNever);
  for (WcStatus status = oldest; !wqes_.empty(); status = WcStatus::kFlushed) Retire(status);
  s_tail_ = signaled_limit_ = wqes_.limit();
}

void SendQueue::Discard() {
  DeliverHeld(kNever);
  if (const Wqe* lost = wqes_.Find([](const Wqe& wqe) { return wqe.request.signaled; })) {
    qp_.env.events.Report({ProblemKind::kSendsDiscarded, qp_.qpn(), lost->id, lost->request.wr_id},
                          "%zu unfinished sends were discarded without completions", size());
  }
  for (; !wqes_.empty(); wqes_.Recycle()) {
    wqes_.front().sges.Release();
    qp_.env.events.Emit(Topic::kWork,
                        [&](Observer& o) { o.OnDiscarded(qp_.qpn(), wqes_.front().id); });
  }
  if (qp_.init.send_cq != nullptr) qp_.init.send_cq->Forget(freed_);
  s_tail_ = freed_.count = wqes_.limit();
}

const Wqe* SendQueue::FindUserOf(MrId mr) {
  return wqes_.Find([&](const Wqe& wqe) { return wqe.sges.holds(mr); });
}

}  // namespace softrvt::rvt
