// What the processes that share an XRC_RECV QP tell each other. It is never stored or sent off the
// machine, so it travels as it lies in memory.
#pragma once

#include <infiniband/verbs.h>

#include "rvt/verbs.h"

namespace softrvt::provider::xrc {

// Part of each socket's name, so that builds whose messages differ never meet.
inline constexpr int kLayout = 1;

// What ibv_modify_qp sets and ibv_query_qp gives.
struct Settings {
  rvt::QpAttributes attributes;
  ibv_ah_attr path = {};  // as the program gave it
};

struct Message {
  enum class Kind : uint8_t {
    // From any process to the QP's home, each on a connection of its own. All but kClose get a
    // kState in reply.
    kOpen,
    kQuery,
    kModify,
    kClose,
    // From the home to a replica. Each has the QP's present state.
    kState,
    kRequest,       // a packet follows
    kFirstRequest,  // the same, and the replica goes on from `progress`
    kAnnouncement,  // of `event`, to the replica's handles
    kGone,
    // From a replica to the home.
    kResponse,  // a packet follows
    kProgress,
    kFailed,
    kEvent,
  };

  bool awaits_reply() const { return kind <= Kind::kModify; }
  bool is_for_replica() const { return kind >= Kind::kState && kind <= Kind::kGone; }

  Kind kind = Kind::kState;
  rvt::Qpn qpn{};
  rvt::Xrcd domain{};
  uint16_t caller = 0;  // a port at which the process that opens or closes listens
  int error = 0;        // an errno, in a reply

  Settings settings;
  uint64_t version = 0;  // counts the changes of `settings`
  uint64_t resets = 0;   // and those of them that led to RESET

  uint64_t serial = 0;  // counts the QP's requests; a replica gives the last that it has taken
  rvt::ResponderProgress progress;
  rvt::AsyncEvent event{};
  rvt::Route route;  // of the packet
};

}  // namespace softrvt::provider::xrc
