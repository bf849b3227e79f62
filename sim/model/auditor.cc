#include "sim/model/auditor.h"

#include <algorithm>
#include <utility>

#include "sim/model/effects.h"
#include "sim/model/excuses.h"

namespace softrvt::sim {

using rvt::WcStatus;
using std::to_string;

void Auditor::OnPosted(const rvt::Posted& posted) {
  outstanding_[posted.id] = posted.wr_id;
  if (posted.send) ledger_.requests()[posted.wr_id / 2].cid = posted.id.cid;
}

void Auditor::OnRetired(const rvt::Completion& completion) {
  const auto posted = outstanding_.find(completion.id);
  End* end = ledger_.EndOf(completion.qpn);
  if (posted == outstanding_.end() || posted->second != completion.wr_id || !end) {
    return ledger_.Violate(
        Invariant::kOrder,
        "a completion for wr_id " + to_string(completion.wr_id) + ", which is not outstanding");
  }
  outstanding_.erase(posted);
  Request& request = ledger_.requests()[completion.wr_id / 2];
  const bool receive = completion.wr_id == request.receive_wr_id();
  if (receive) {
    RetireReceive(request, *end, completion);
  } else {
    RetireSend(request, completion);
  }
  if (completion.status != WcStatus::kSuccess) {
    failures_.push_back({&request, end, receive, completion.status});
  }
  if (receive || request.signaled || completion.status != WcStatus::kSuccess) {
    to_poll_.push_back(completion);
  }
}

void Auditor::RetireSend(Request& request, const rvt::Completion& completion) {
  End& end = *request.end;
  if (completion.qpn != end.qpn || request.index != end.ended++) {
    ledger_.Violate(Invariant::kOrder, request.Describe() + " completed out of turn");
  }
  request.status = completion.status;
  if (completion.status == WcStatus::kSuccess) {
    if (end.failed) {
      ledger_.Violate(Invariant::kOrder, request.Describe() + " succeeded after a failure");
    }
    if (!request.work->is_local()) end.advanced_at = ledger_.now();
    CheckCompleted(ledger_, request, completion);
  } else if (completion.status != WcStatus::kFlushed) {
    end.failed = true;
  }
  Finish(request);
}

void Auditor::RetireReceive(Request& message, End& end, const rvt::Completion& completion) {
  const End& poster = *message.end->peer;
  if (end.receive_queue != poster.receive_queue ||
      (!end.receive_queue->shared && end.incoming[end.receives_ended++] != &message)) {
    ledger_.Violate(Invariant::kOrder,
                    "the receive for " + message.Describe() + " completed out of turn");
  }
  message.receive.status = completion.status;
  notifications_.OnReceiveCompleted(*end.receive_queue);
  if (completion.status == WcStatus::kSuccess) {
    CheckReceived(ledger_, end, message.receive.buffer, completion);
  }
  Finish(message.receive);
}

void Auditor::OnDiscarded(rvt::Qpn, rvt::WorkId id) {
  const auto posted = outstanding_.extract(id);
  if (!posted) return ledger_.Violate(Invariant::kOrder, "a request was discarded after its end");
  Request& request = ledger_.requests()[posted.mapped() / 2];
  const bool receive = posted.mapped() == request.receive_wr_id();
  const End& end = receive ? *request.end->peer : *request.end;
  if (!end.closed && !(receive && end.receive_queue->shared)) {
    ledger_.Violate(Invariant::kOrder, request.Describe() + ", or its receive, was discarded");
  }
  Posting& posting = receive ? request.receive : request;
  posting.abandoned = true;
  end.receive_queue->ended += receive;
  Finish(posting);
}

void Auditor::Finish(Posting& posting) {
  posting.buffer.lent = false;
  finished_.push_back(&posting.buffer);
  ledger_.NoteProgress();
}

void Auditor::OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) {
  if (after.state == rvt::QpState::kSqe) ledger_.EndOf(qpn)->in_sqe = true;
  if (after.state != rvt::QpState::kError || before == after.state) return;
  End* end = ledger_.EndOf(qpn);
  end->in_error = true;
  entered_error_.push_back(end);
}

void Auditor::OnRegistered(rvt::MrId mr, rvt::Key, const rvt::MrAttributes&) {
  memory_.OnRegistered(mr);
}

void Auditor::OnReference(const rvt::ReferenceChange& change) { memory_.OnReference(change); }

void Auditor::OnTimerExpired(rvt::Qpn qpn, rvt::TimerKind timer) {
  End& end = *ledger_.EndOf(qpn);
  if (timer == rvt::TimerKind::kTidResource) {
    end.resource_timer_expired = true;
  } else if (timer != rvt::TimerKind::kRnr) {
    CheckTimeout(ledger_, end);
  }
}

void Auditor::Settle(rvt::Engine& engine, rvt::Cq& cq) {
  for (const Failure& failure : failures_) Judge(failure);
  failures_.clear();
  for (const End* end : entered_error_) CheckErrorState(ledger_, *end);
  entered_error_.clear();
  Poll(engine, cq);
  for (Region* buffer : std::exchange(finished_, {})) {
    if (buffer->references != 0) {
      return ledger_.Violate(Invariant::kNoLeak, "a request of " + buffer->owner->Describe() +
                                                     " ended, and kept a reference to its buffer");
    }
    memory_.Deregister(engine, *buffer);
    buffer->bytes = std::vector<uint8_t>();
  }
}

void Auditor::Judge(const Failure& failure) {
  if (!failure.end->in_error && (failure.receive || !failure.end->in_sqe)) {
    ledger_.Violate(Invariant::kNoFalseError, failure.end->Describe() + " gave " +
                                                  Name(failure.status) +
                                                  ", and is not in the error state");
  } else if (failure.status != WcStatus::kFlushed && failure.receive) {
    CheckReceiveFailure(ledger_, *failure.end, *failure.request, failure.status);
  } else if (failure.status != WcStatus::kFlushed) {
    CheckFailure(ledger_, *failure.request, failure.status);
  }
}

// A CQ may interleave its work queues, but keeps the order of each.
void Auditor::Poll(rvt::Engine& engine, rvt::Cq& cq) {
  for (rvt::Completion polled; !to_poll_.empty() && engine.PollCq(cq, {&polled, 1}) == 1;) {
    const auto next = std::ranges::find_if(to_poll_, [&](const rvt::Completion& retired) {
      return retired.qpn == polled.qpn && retired.wr_id % 2 == polled.wr_id % 2;
    });
    if (next == to_poll_.end() || polled.wr_id != next->wr_id || polled.status != next->status ||
        polled.length != next->length) {
      return ledger_.Violate(Invariant::kOrder,
                             "wr_id " + to_string(polled.wr_id) + " was polled out of turn");
    }
    to_poll_.erase(next);
    notifications_.OnPolled(polled);
  }
  notifications_.OnCqEmpty();
}

void Auditor::CheckIdle(rvt::Engine& engine, rvt::Cq& cq) {
  if (rvt::Completion extra; engine.PollCq(cq, {&extra, 1}) == 1) {
    ledger_.Violate(Invariant::kOrder,
                    "wr_id " + to_string(extra.wr_id) + " completed unsignaled, or twice");
  }
  if (!to_poll_.empty()) {
    ledger_.Violate(Invariant::kOrder,
                    "wr_id " + to_string(to_poll_.front().wr_id) + " ended, and was never polled");
  }
  bool may_hold = false;
  for (const End& end : ledger_.ends()) {
    if (end.host != host_ || ledger_.EndOf(end.qpn) != &end) continue;
    const bool stalled = MayWaitForEver(end) || MayWaitForEver(*end.peer);
    for (const Request* request : end.requests) {
      if (request->ended() || stalled) continue;
      std::string waits = engine.DescribeWaits();
      if (waits.ends_with('\n')) waits.pop_back();
      return ledger_.Violate(Invariant::kLiveness, request->Describe() + " never ends. " + waits);
    }
    CheckAllDelivered(ledger_, end);

    // The rest of a message that has begun may yet come.
    const bool awaits_rest =
        !end.has_left() && (stalled || !end.reliable() || end.peer->has_left());
    may_hold |= awaits_rest;
    if (!awaits_rest && end.target.references != 0) {
      ledger_.Violate(Invariant::kNoLeak, end.Describe() + " is idle, and holds " +
                                              to_string(end.target.references) +
                                              " references to its target memory");
    }
  }
  if (!may_hold) CheckNothingHeld(engine);
}

void Auditor::CheckNothingHeld(const rvt::Engine& engine) {
  const rvt::Usage usage = engine.usage();
  const std::pair<uint64_t, const char*> holdings[] = {{usage.mr_references, " MR references"},
                                                       {usage.tid_entries, " TID entries"},
                                                       {usage.tid_flows, " TID flows"},
                                                       {usage.budget_bytes, " bytes of budget"},
                                                       {usage.waiting_qps, " waiting QPs"}};
  for (const auto& [count, noun] : holdings) {
    if (count != 0)
      ledger_.Violate(Invariant::kNoLeak, "an idle engine has " + to_string(count) + noun);
  }
}

}  // namespace softrvt::sim
