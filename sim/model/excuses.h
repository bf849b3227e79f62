// Decides whether a failure was deserved, from what the user did and what the network did.
#pragma once

#include "sim/model/ledger.h"

namespace softrvt::sim {

// For a status other than success or a flush.
void CheckFailure(Ledger& ledger, const Request& request, rvt::WcStatus status);
// With an SRQ, `responder` need not be the end that `message` was sent to.
void CheckReceiveFailure(Ledger& ledger, const End& responder, const Request& message,
                         rvt::WcStatus status);

void CheckErrorState(Ledger& ledger, const End& end);

// For a timer that waits for an answer. Otherwise retries would hide a lost wake-up.
void CheckTimeout(Ledger& ledger, const End& end);

// With no ACK timer, one lost packet may stall a QP for good (RC-35).
bool MayWaitForEver(const End& end);

}  // namespace softrvt::sim
