#include "sim/model/effects.h"

#include <algorithm>
#include <cstring>

namespace softrvt::sim {
namespace {

using enum rvt::Operation;
using std::to_string;

Request* NextToExecute(const End& requester) {
  return requester.executed < requester.posted ? requester.requests[requester.executed] : nullptr;
}

std::string InsteadOfTheNext(const End& requester) {
  const Request* next = NextToExecute(requester);
  if (!next) return ", with no request outstanding";
  if (next->doom) return ", although " + next->Describe() + " must fail";
  return ", but next is byte " + to_string(requester.bytes_executed) + " of " + next->Describe();
}

// A responder that counts PSNs otherwise takes some requests for duplicates, and executes the next.
void ViolateTurn(Ledger& ledger, const End& requester, const std::string& effect) {
  if (requester.psns_in_dispute) return;
  ledger.Violate(Invariant::kExactlyOnce, effect + InsteadOfTheNext(requester));
}

// Passes over the requests that have no effect left to wait for.
void Advance(End& requester) {
  for (Request* next; (next = NextToExecute(requester)) && !next->doom; ++requester.executed) {
    const WorkSpec& work = *next->work;
    if (work.operation == kRead) {
      const auto first = requester.peer->target.bytes.begin() + work.offset;
      next->snapshot.assign(first, first + next->length);
    } else if (work.operation == kWrite && requester.bytes_executed == next->length) {
      requester.bytes_executed = 0;
    } else if (!work.is_local()) {
      return;
    }
  }
}

// The posted request that `matches`, sought from where the last was found.
template <typename Predicate>
Request* FindUnreliable(End& requester, Predicate matches) {
  for (size_t i = 0; i < requester.posted; ++i) {
    Request* request = requester.requests[(requester.executed + i) % requester.posted];
    if (request->doom || !matches(*request)) continue;
    requester.executed = request->index;
    return request;
  }
  return nullptr;
}

bool Covers(const Request& request, uint64_t offset, uint64_t size) {
  return offset >= request.work->offset && offset + size <= request.work->offset + request.length;
}

// Says how a receive differs from what `message` should have left; null if it does not.
const char* DifferenceFrom(const Request& message, const Region& buffer,
                           const rvt::Completion& completion) {
  const End& requester = *message.end;
  const bool datagram = requester.pair->type == rvt::QpType::kUd;
  const uint32_t header = datagram ? rvt::kGrhBytes : 0;
  const bool write = message.work->is_write();
  if (completion.operation != (write ? kReceiveWriteWithImmediate : kReceive)) return "opcode";
  if (completion.length != header + message.length) return "length";
  if (completion.immediate != message.immediate()) return "immediate data";
  if (completion.solicited != message.work->solicited) return "solicited flag";
  if (datagram && completion.source_qpn != requester.qpn) return "source QPN";

  const bool invalidates = message.work->operation == kSendWithInvalidate;
  const auto invalidated = invalidates ? std::optional(message.window->key) : std::nullopt;
  if (completion.invalidated != invalidated) return "invalidated key";

  if (requester.reliable() && buffer.bytes_written != (write ? 0 : message.length)) {
    return "number of bytes written";
  }
  const rvt::Bytes memory = write ? requester.peer->target.bytes : buffer.bytes;
  const uint64_t start = write ? message.work->offset : header;
  if (message.length > 0 &&
      (start + message.length > memory.size() ||
       FindMismatch(message.pattern(), 0, memory.subspan(start, message.length)))) {
    return "bytes";
  }
  return nullptr;
}

void CheckReceivedUnreliably(Ledger& ledger, End& requester, const Region& buffer,
                             const rvt::Completion& completion) {
  const auto fits = [&](const Request& message) {
    return message.work->takes_receive() && !DifferenceFrom(message, buffer, completion);
  };
  Request* message = FindUnreliable(
      requester, [&](const Request& request) { return request.deliveries == 0 && fits(request); });
  if (!message) message = FindUnreliable(requester, fits);
  if (!message) {
    return ledger.Violate(Invariant::kExactBytes,
                          requester.peer->Describe() + " received a message of " +
                              to_string(completion.length) + " bytes that was never sent");
  }
  if (++message->deliveries > 1 + requester.faults->duplicates) {
    ledger.Violate(Invariant::kExactlyOnce, message->Describe() + " was received again");
  }
}

// Until a fence, what follows a READ may take effect before the READ's response is built.
bool LaterRequestStored(const Request& read, uint64_t offset, uint8_t byte) {
  const End& end = *read.end;
  for (size_t i = read.index + 1; i <= end.executed && i < end.posted; ++i) {
    const Request& later = *end.requests[i];
    if (later.work->fenced) break;
    if (!Covers(later, offset, 1)) continue;
    const uint64_t place = offset - later.work->offset;
    if (later.work->is_write() && !FindMismatch(later.pattern(), place, {&byte, 1})) return true;
    if (later.work->is_atomic() && i < end.executed &&
        reinterpret_cast<const uint8_t*>(&later.word_after)[place] == byte) {
      return true;
    }
  }
  return false;
}

void CheckFetched(Ledger& ledger, Request& request) {
  const std::vector<uint8_t>& fetched = request.buffer.bytes;
  std::vector<uint8_t> expected = std::move(request.snapshot);
  if (request.work->is_atomic()) {
    expected.resize(sizeof(request.word_before));
    std::memcpy(expected.data(), &request.word_before, expected.size());
  }
  if (request.buffer.bytes_written < request.length) {
    return ledger.Violate(Invariant::kExactBytes, request.Describe() + " succeeded with only " +
                                                      to_string(request.buffer.bytes_written) +
                                                      " bytes in place");
  }
  if (fetched == expected) return;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (fetched[i] == expected[i]) continue;
    if (request.work->is_atomic() ||
        !LaterRequestStored(request, request.work->offset + i, fetched[i])) {
      return ledger.Violate(Invariant::kExactBytes,
                            request.Describe() + " fetched a wrong byte at " + to_string(i));
    }
  }
}

}  // namespace

// An access error is made by spoiling the rkey, so a mistake that is found sooner still counts.
void NoteInjected(Request& request, rvt::WcStatus status) {
  End& end = *request.end;
  const bool by_the_peer = status == rvt::WcStatus::kRemoteAccess && end.reliable() &&
                           request.work->has_remote_address() && request.length > 0;
  request.doom = by_the_peer ? request.doom.value_or(status) : status;
  end.upset |= !end.reliable();  // the requests behind it are flushed
}

void NotePosted(Ledger& ledger, Request& request) {
  End& end = *request.end;
  request.posted_at = ledger.now();
  ++end.posted;
  const Request* invalidation = request.window ? request.window->invalidation : nullptr;
  if (invalidation && invalidation->status == rvt::WcStatus::kSuccess && request.length > 0 &&
      request.work->has_remote_address()) {
    request.doom = request.doom.value_or(rvt::WcStatus::kRemoteAccess);
  }
  if (request.work->takes_receive()) {
    ReceiveQueue& queue = *end.peer->receive_queue;
    queue.ran_short |= ++queue.messages_posted > queue.posted;
  }
  if (end.reliable()) Advance(end);
}

void NoteReceivePosted(Ledger& ledger, Request& request) {
  ReceiveQueue& queue = *request.end->peer->receive_queue;
  request.receive.posted_at = queue.last_posted_at = ledger.now();
  ++queue.posted;
}

void CheckTargetWrite(Ledger& ledger, End& responder, uint64_t offset, rvt::Bytes bytes) {
  End& requester = *responder.peer;
  const auto describe = [&] {
    return responder.Describe() + " wrote " + to_string(bytes.size()) + " bytes at " +
           to_string(offset);
  };
  if (!requester.reliable()) {
    const Request* write = FindUnreliable(requester, [&](const Request& request) {
      return request.work->is_write() && Covers(request, offset, bytes.size()) &&
             !FindMismatch(request.pattern(), offset - request.work->offset, bytes);
    });
    if (!write) ledger.Violate(Invariant::kExactBytes, describe() + " that no WRITE holds");
  } else if (const Request* next = NextToExecute(requester);
             !next || next->doom || !next->work->is_write() ||
             !Covers(*next, offset, bytes.size()) ||
             offset != next->work->offset + requester.bytes_executed) {
    ViolateTurn(ledger, requester, describe());
  } else if (const auto wrong = FindMismatch(next->pattern(), requester.bytes_executed, bytes);
             wrong && !requester.psns_in_dispute) {
    ledger.Violate(Invariant::kExactBytes, "byte " + to_string(requester.bytes_executed + *wrong) +
                                               " of " + next->Describe() + " arrived wrong");
  }
  requester.bytes_executed += bytes.size();
}

void CheckTargetUpdate(Ledger& ledger, End& responder, uint64_t offset, const WordUpdate& update) {
  End& requester = *responder.peer;
  Request* next = NextToExecute(requester);
  if (!next || next->doom || next->work->operation != update.operation ||
      next->work->offset != offset || next->operand() != update.operand ||
      (update.operation == kCompareSwap && next->compare != update.compare)) {
    return ViolateTurn(
        ledger, requester,
        responder.Describe() + " executed " + Name(update.operation) + " at " + to_string(offset));
  }
  next->word_before = update.before;
  next->word_after = update.after;
  ++requester.executed;
}

void NoteTargetChanged(End& responder) {
  if (responder.reliable()) Advance(*responder.peer);
}

void CheckReceived(Ledger& ledger, End& responder, const Region& buffer,
                   const rvt::Completion& completion) {
  End& requester = *responder.peer;
  if (!requester.reliable()) return CheckReceivedUnreliably(ledger, requester, buffer, completion);
  const Request* next = NextToExecute(requester);
  if (!next || next->doom || !next->work->takes_receive() ||
      (next->work->is_write() && requester.bytes_executed != next->length)) {
    return ViolateTurn(ledger, requester, responder.Describe() + " completed a receive");
  }
  if (const char* difference = DifferenceFrom(*next, buffer, completion)) {
    if (requester.psns_in_dispute) return;
    return ledger.Violate(Invariant::kExactBytes,
                          next->Describe() + " was received with the wrong " + difference);
  }
  requester.bytes_executed = 0;
  ++requester.executed;
  Advance(requester);
}

void CheckCompleted(Ledger& ledger, Request& request, const rvt::Completion& completion) {
  if (completion.operation != request.work->operation ||
      (request.work->fetches() && completion.length != request.length)) {
    return ledger.Violate(Invariant::kExactBytes,
                          request.Describe() + " completed with the wrong opcode or length");
  }
  if (!request.end->reliable()) return;
  if (request.index >= request.end->executed) {
    return ledger.Violate(Invariant::kExactlyOnce,
                          request.Describe() + " succeeded" + InsteadOfTheNext(*request.end));
  }
  if (request.work->fetches()) CheckFetched(ledger, request);
}

void CheckAllDelivered(Ledger& ledger, const End& requester) {
  const End& responder = *requester.peer;
  const ReceiveQueue& queue = *responder.receive_queue;
  if (requester.reliable() || !requester.faults->disturbances.empty() || queue.shared ||
      queue.ran_short || requester.upset || responder.upset) {
    return;
  }
  uint64_t bytes_to_write = 0;
  for (const Request* request : requester.requests) {
    if (request->doom) continue;
    if (request->work->is_write()) bytes_to_write += request->length;
    if (request->work->takes_receive() && request->deliveries == 0) {
      ledger.Violate(Invariant::kExactlyOnce, request->Describe() + " was lost, with no fault");
    }
  }
  if (requester.bytes_executed != bytes_to_write) {
    ledger.Violate(Invariant::kExactlyOnce, "the WRITEs of " + requester.Describe() + " stored " +
                                                to_string(requester.bytes_executed) + " bytes of " +
                                                to_string(bytes_to_write));
  }
}

}  // namespace softrvt::sim
