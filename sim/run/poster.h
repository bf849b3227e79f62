// Turns the scenario's requests into verbs.
#pragma once

#include "sim/run/node.h"

namespace softrvt::sim {

void PostRequest(Ledger& ledger, Node& node, rvt::Qp& qp, Request& request);

// Posts the receive that `message` brings, to the SRQ if the pair has one.
void PostReceive(Ledger& ledger, Node& node, rvt::Qp* qp, Request& message);

inline constexpr uint32_t kQkey = 0x11111111;
inline constexpr rvt::Access kRemoteAccess =
    rvt::kRemoteWrite | rvt::kRemoteRead | rvt::kRemoteAtomic;

inline rvt::Route RouteOf(const End& end) {
  return {EndpointOf(end.host), EndpointOf(end.peer->host)};
}

}  // namespace softrvt::sim
