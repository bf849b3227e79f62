#include "sim/model/excuses.h"

#include <algorithm>

#include "rvt/wire/header.h"

namespace softrvt::sim {
namespace {

using enum rvt::WcStatus;
using std::to_string;

constexpr uint8_t kEndlessRnrRetries = 7;

// Whether its rkey may have died between its posting and its last attempt.
bool KeyInDoubt(const Request& request) {
  const bool invalidates = request.work->operation == rvt::Operation::kSendWithInvalidate;
  if (!request.work->has_remote_address() && !invalidates) return false;
  if (request.end->peer->target_withdrawn) return true;
  if (!request.window) return false;
  if (request.window->bind->status != kSuccess) return true;
  const Request* invalidation = request.window->invalidation;
  if (invalidates || !invalidation || !invalidation->posted()) return false;
  // Only a READ shows its key again after the requests behind it have been carried out.
  return invalidation->work->is_local() ||
         (request.work->operation == rvt::Operation::kRead && !invalidation->work->fenced);
}

bool PeerMayRefuse(const Request& request) {
  return (request.doom && request.doom != kLocalProtection) || KeyInDoubt(request);
}

// The peer's next request is one that takes a receive and shows a key, and the key may be bad.
bool MayBeDeniedWithAReceive(const End& responder) {
  const End& peer = *responder.peer;
  if (peer.executed >= peer.started) return false;
  const Request& next = *peer.requests[peer.executed];
  return next.work->takes_receive() && (next.doom == kRemoteAccess || KeyInDoubt(next));
}

// An attempt fails only if one of its packets, or of their answers, is disturbed, so each needs an
// entry of its own in the fault log. Progress ends a row of failures: what was disturbed before it
// can spoil only the attempt that was then under way, and one that finds the peer still
// negotiating.
size_t DisturbedAttemptsInARow(const Request& request) {
  const End& end = *request.end;
  rvt::Time start = request.first_sent;
  // It waits behind its own end's OPFN request, and TID packets need the peer's answered (TID-09).
  for (const End* asker : {&end, static_cast<const End*>(end.peer)}) {
    if (asker->opfn_answered_at >= request.first_sent)
      start = std::min(start, asker->opfn_asked_at);
  }
  const bool ack_counts = request.plain_message && (end.opfn_asked_at == rvt::kNever ||
                                                    end.opfn_answered_at < end.acknowledged_at);
  const rvt::Time progress =
      std::max(end.advanced_at, ack_counts ? end.acknowledged_at : rvt::Time());
  const bool peer_lagged =
      end.peer->opfn_asked_at != rvt::kNever && end.peer->opfn_answered_at >= progress;
  return std::min(end.faults->CountSince(start),
                  1 + peer_lagged + end.faults->CountSince(progress));
}

// Empty if it was deserved.
std::string DoubtRetriesExceeded(const Request& request) {
  const End& end = *request.end;
  if (end.peer->has_left() || KeyInDoubt(request)) return "";
  const size_t disturbances = DisturbedAttemptsInARow(request);
  if (disturbances > end.attributes.retry_count) return "";
  return ", but the peer is there, and only " + to_string(disturbances) + " of its " +
         to_string(end.attributes.retry_count + 1) + " attempts in a row can have been disturbed";
}

std::string DoubtRnrRetriesExceeded(const Request& request, rvt::Time now) {
  const uint8_t rnr_retry = request.end->attributes.rnr_retry;
  const ReceiveQueue& queue = *request.end->peer->receive_queue;
  if (!request.work->takes_receive()) return ", but it needs no receive";
  if (rnr_retry == kEndlessRnrRetries) return ", but rnr_retry is 7";
  const rvt::Time supplied = !queue.shared                ? request.receive.posted_at
                             : queue.posted < queue.total ? rvt::kNever
                                                          : queue.last_posted_at;
  if (supplied < request.first_sent) return ", but its receive was posted in time";
  if (now - request.first_sent <
      rnr_retry * rvt::RnrDelayOf(request.end->peer->attributes.min_rnr_timer)) {
    return " before it can have waited " + to_string(rnr_retry) + " times";
  }
  return "";
}

bool IsDeserved(const Request& request, rvt::WcStatus status) {
  const bool own_window_gone = request.work->is_local() && request.end->target_withdrawn;
  switch (status) {
    case kRemoteAccess:
      return KeyInDoubt(request);
    case kRemoteOperation:
      return request.receive.buffer_withdrawn;
    case kLocalProtection:
      return request.buffer_withdrawn || own_window_gone;
    case kWindowBind:
      return own_window_gone;
    default:
      return false;
  }
}

// A sink gives up on a TID WRITE whose data stops coming (TID-66).
bool MayGiveUpOnPeer(const End& end) {
  const EndAttributes& source = end.peer->attributes;
  return end.peer->has_left() || end.faults->disturbances.size() > source.retry_count ||
         (source.timeout == 0 && !end.faults->disturbances.empty());
}

}  // namespace

void CheckFailure(Ledger& ledger, const Request& request, rvt::WcStatus status) {
  if (request.end->faults->mtu_exceeded || request.doom == status) return;
  std::string doubt;
  if (status == kRetryExceeded) {
    doubt = DoubtRetriesExceeded(request);
  } else if (status == kRnrRetryExceeded) {
    doubt = DoubtRnrRetriesExceeded(request, ledger.now());
  } else if (!IsDeserved(request, status)) {
    doubt = request.doom ? std::string(", not ") + Name(*request.doom)
                         : ", but nothing is wrong with it";
  }
  if (doubt.empty()) return;
  ledger.Violate(Invariant::kNoFalseError,
                 request.Describe() + " failed with " + Name(status) + doubt);
}

void CheckReceiveFailure(Ledger& ledger, const End& responder, const Request& message,
                         rvt::WcStatus status) {
  if (responder.faults->mtu_exceeded) return;
  if (status == kLocalLength && message.doom == kRemoteInvalidRequest) return;
  if (status == kLocalProtection && (message.receive.buffer_withdrawn || responder.upset)) return;
  if (status == kLocalAccess && MayBeDeniedWithAReceive(responder)) return;
  if (status == kResponseTimeout && MayGiveUpOnPeer(responder)) return;
  ledger.Violate(Invariant::kNoFalseError,
                 "the receive for " + message.Describe() + " failed with " + Name(status));
}

void CheckErrorState(Ledger& ledger, const End& end) {
  if (end.upset || end.failed || end.faults->mtu_exceeded) return;
  const End& peer = *end.peer;
  if (end.reliable()) {
    const auto sent = std::span(peer.requests).first(peer.started);
    if (std::ranges::any_of(sent, [](const Request* request) { return PeerMayRefuse(*request); })) {
      return;
    }
    if (end.resource_timer_expired && MayGiveUpOnPeer(end)) return;
  }
  ledger.Violate(Invariant::kNoFalseError,
                 end.Describe() + " went to the error state for no reason");
}

void CheckTimeout(Ledger& ledger, const End& end) {
  if (end.peer->has_left() || end.faults->mtu_exceeded) return;
  if (end.ended < end.started) {
    const Request& oldest = *end.requests[end.ended];
    if (KeyInDoubt(oldest) || DisturbedAttemptsInARow(oldest) > 0) return;
  } else if (!end.faults->disturbances.empty()) {
    return;
  }
  ledger.Violate(Invariant::kNoFalseError, end.Describe() + " timed out, with no packet disturbed");
}

bool MayWaitForEver(const End& end) {
  return end.reliable() && end.attributes.timeout == 0 &&
         (end.peer->has_left() || end.faults->mtu_exceeded || !end.faults->disturbances.empty());
}

}  // namespace softrvt::sim
