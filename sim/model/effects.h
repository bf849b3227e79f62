// Checks what requests do at the other end, and what they bring back.
//
// On RC the effects of one end's requests form a single sequence: bytes written, words updated and
// receives completed. Each effect that the engine has must be the next one in that sequence, which
// makes a wrong, repeated, missing or early effect fail at the moment it happens. On UC and UD each
// must belong to some request, and a message arrives twice only if the network duplicated it.
#pragma once

#include "sim/model/ledger.h"

namespace softrvt::sim {

void NoteInjected(Request& request, rvt::WcStatus status);  // before it is posted
void NotePosted(Ledger& ledger, Request& request);
void NoteReceivePosted(Ledger& ledger, Request& request);

// These two come before the change is made to `responder.target`.
void CheckTargetWrite(Ledger& ledger, End& responder, uint64_t offset, rvt::Bytes bytes);
struct WordUpdate {
  rvt::Operation operation;
  uint64_t operand;
  uint64_t compare;
  uint64_t before;
  uint64_t after;
};
void CheckTargetUpdate(Ledger& ledger, End& responder, uint64_t offset, const WordUpdate& update);
void NoteTargetChanged(End& responder);

// For successful completions.
void CheckReceived(Ledger& ledger, End& responder, const Region& buffer,
                   const rvt::Completion& completion);
void CheckCompleted(Ledger& ledger, Request& request, const rvt::Completion& completion);

// Once all is quiet: UC and UD lose nothing without a reason.
void CheckAllDelivered(Ledger& ledger, const End& requester);

}  // namespace softrvt::sim
