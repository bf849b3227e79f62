#include "sim/run/connector.h"

#include <bit>
#include <utility>

#include "sim/run/poster.h"

namespace softrvt::sim {
namespace {

namespace cm = rvt::cm;

// The manager repeats a message more often than this before it gives up.
constexpr size_t kFewestAttempts = 8;

// Timers on the scale of the QPs', so that handshakes meet the same faults as data does.
cm::Config ConfigFor(net::HostIndex host, rvt::Duration ack_timeout) {
  return {.home = EndpointOf(host),
          .guid = host + 1,
          .first_timeout = ack_timeout,
          .longest_timeout = 8 * ack_timeout,
          .patience = 256 * ack_timeout,
          .time_wait = 2 * ack_timeout};
}

cm::QpOffer OfferOf(const End& end) {
  return {.qpn = end.qpn,
          .responder_resources = end.pair->max_rd_atomic,
          .initiator_depth = end.pair->max_rd_atomic,
          .rnr_retry = end.pair->rnr_retry,
          .srq = end.pair->srq};
}

}  // namespace

Connector::Connector(Ledger& ledger, Node& node, net::HostIndex host, std::span<User> users,
                     rvt::Duration ack_timeout)
    : ledger_(ledger),
      node_(node),
      users_(users),
      manager_(ConfigFor(host, ack_timeout), node.engine(), *this) {}

void Connector::Connect(User& user) {
  const End& end = user.end();
  const uint64_t service_id = end.peer - ledger_.ends().data();
  if (!end.reliable()) {
    connections_[manager_.Resolve(EndpointOf(end.peer->host), {.service_id = service_id})] = {
        &user};
    return;
  }
  const cm::Request request{.service_id = service_id,
                            .qp = OfferOf(end),
                            .mtu_code = static_cast<uint8_t>(std::bit_width(end.pair->mtu / 256)),
                            .ack_timeout = end.pair->timeout,
                            .retry_count = end.pair->retry_count,
                            .sender_gid = EndpointOf(end.host).ip,
                            .receiver_gid = EndpointOf(end.peer->host).ip};
  connections_[manager_.Connect(EndpointOf(end.peer->host), request)] = {&user};
}

void Connector::Disconnect(User& user) {
  for (auto& [id, connection] : connections_) {
    if (connection.user != &user || std::exchange(connection.disconnecting, true)) continue;
    user.Apply({.action = Upset::kError});
    node_.Expect(manager_.Disconnect(id), "disconnecting");
  }
}

cm::Admission Connector::Admit(uint64_t service_id, rvt::Bytes) {
  return service_id < users_.size() ? cm::Admission::kAdmit : cm::Admission::kNoListener;
}

void Connector::OnEvent(const cm::Event& event) {
  using enum cm::EventKind;
  ledger_.NoteProgress();
  if (event.kind == kRequest)
    return OnRequest(event.id, Callee(std::get<cm::Request>(event.body).service_id));
  if (event.kind == kLookup)
    return OnLookup(event.id, Callee(std::get<cm::Lookup>(event.body).service_id));
  const auto found = connections_.find(event.id);
  if (found == connections_.end()) {
    return ledger_.Violate(Invariant::kExactlyOnce, "a CM event for a connection that has ended");
  }
  Connection& connection = found->second;
  switch (event.kind) {
    case kReply:
      Configure(event.id, *connection.user);
      node_.Expect(manager_.Confirm(event.id), "confirming a connection");
      return Establish(connection);
    case kEstablished:
      return Establish(connection);
    case kDisconnected:
      return Disconnect(*connection.user);
    case kTimeWaitOver:
      Forget(event.id);
      return;
    case kLookupReply:
      return OnLookupReply(event.id, std::get<cm::LookupReply>(event.body));
    default:
      return Abandon(event.id, event.kind == kRejected);
  }
}

User& Connector::Callee(uint64_t service_id) {
  User& user = users_[service_id];
  if (!requested_.insert(service_id).second) {
    ledger_.Violate(Invariant::kExactlyOnce,
                    user.end().Describe() + " was asked twice for one connection");
  }
  return user;
}

void Connector::OnRequest(cm::Id id, User& user) {
  connections_[id] = {&user};
  if (user.end().pair->reject) {
    node_.Expect(manager_.Reject(id, {}), "rejecting a connection");
    return Forget(id).GiveUp();
  }
  Configure(id, user);
  node_.Expect(manager_.Accept(id, {.qp = OfferOf(user.end())}), "accepting a connection");
}

void Connector::OnLookup(cm::Id id, User& user) {
  const bool reject = user.end().pair->reject;
  const cm::LookupReply found{.qpn = user.end().qpn, .qkey = kQkey};
  node_.Expect(manager_.Answer(id, reject ? cm::LookupReply{cm::LookupStatus::kRejected} : found),
               "answering a lookup");
  manager_.Destroy(id);
  if (reject) return user.GiveUp();
  user.Connect(user.Attributes());
  user.AllowSends();
}

void Connector::OnLookupReply(cm::Id id, const cm::LookupReply& reply) {
  if (reply.status != cm::LookupStatus::kFound) return Abandon(id, /*rejected=*/true);
  User& user = Forget(id);
  if (user.end().pair->reject || reply.qpn != user.end().peer->qpn || reply.qkey != kQkey) {
    ledger_.Violate(Invariant::kExactBytes,
                    "the lookup of " + user.end().Describe() + " gave a wrong answer");
  }
  user.Connect(user.Attributes());
  user.AllowSends();
}

// The handshake alone must carry what the scenario says of the QP.
void Connector::Configure(cm::Id id, User& user) {
  const rvt::QpAttributes wanted = user.Attributes();
  rvt::QpAttributes agreed{.route = wanted.route};
  node_.Expect(manager_.Configure(id, agreed), "configuring a QP");
  if (agreed.destination_qpn != wanted.destination_qpn || agreed.mtu != wanted.mtu ||
      agreed.timeout != wanted.timeout || agreed.retry_count != wanted.retry_count ||
      agreed.rnr_retry != wanted.rnr_retry || agreed.max_rd_atomic != wanted.max_rd_atomic) {
    ledger_.Violate(Invariant::kExactBytes,
                    "the handshake gave " + user.end().Describe() + " other attributes");
  }
  agreed.min_rnr_timer = wanted.min_rnr_timer;
  user.Connect(agreed);
}

void Connector::Establish(Connection& connection) {
  if (std::exchange(connection.established, true)) {
    ledger_.Violate(Invariant::kExactlyOnce,
                    connection.user->end().Describe() + " was connected twice");
  }
  connection.user->AllowSends();
}

User& Connector::Forget(cm::Id id) {
  manager_.Destroy(id);
  return *connections_.extract(id).mapped().user;
}

void Connector::Abandon(cm::Id id, bool rejected) {
  User& user = Forget(id);
  if (!(rejected && user.end().pair->reject) &&
      ledger_.management_faults().disturbances.size() < kFewestAttempts) {
    ledger_.Violate(Invariant::kNoFalseError, "the handshake of " + user.end().Describe() +
                                                  (rejected ? " was rejected" : " timed out"));
  }
  user.GiveUp();
}

void Connector::CheckAllEnded() {
  if (manager_.connection_count() == 0) return;
  ledger_.Violate(Invariant::kNoLeak, "a connection manager still has " +
                                          std::to_string(manager_.connection_count()) +
                                          " connections");
}

}  // namespace softrvt::sim
