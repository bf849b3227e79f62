// The calls of the manager's client, and its timers.
#include "rvt/cm/manager.h"

#include <algorithm>

#include "rvt/wire/header.h"

namespace softrvt::rvt::cm {

Manager::Manager(const Config& config, Engine& engine, Client& client)
    : config_(config), engine_(engine), client_(client) {
  engine_.SetManagementAgent(this);
}

Manager::~Manager() { engine_.SetManagementAgent(nullptr); }

Id Manager::Connect(const Endpoint& listener, Request request, Duration grace) {
  Connection& connection = Create(listener);
  connection.grace = grace;
  connection.qp.mtu = MtuBytes(request.mtu_code);
  connection.qp.timeout = request.ack_timeout;
  connection.qp.retry_count = request.retry_count;
  request.qp.guid = config_.guid;
  request.qp.starting_psn = connection.qp.rq_psn;
  SendUntilAnswered(connection, State::kRequestSent, request);
  return connection.id;
}

Status Manager::Accept(Id id, Reply reply) {
  Connection* connection = Find(id, State::kRequestReceived);
  if (!connection) return Status::kInvalid;
  connection->qp.max_rd_atomic = std::min(reply.qp.initiator_depth, kMaxRdAtomic);
  connection->qp.max_dest_rd_atomic = std::min(reply.qp.responder_resources, kMaxRdAtomic);
  reply.qp.guid = config_.guid;
  reply.qp.starting_psn = connection->qp.rq_psn;
  SendUntilAnswered(*connection, State::kReplySent, reply);
  return Status::kOk;
}

Status Manager::Confirm(Id id) {
  Connection* connection = Find(id, State::kReplyReceived);
  if (!connection) return Status::kInvalid;
  Enter(*connection, State::kEstablished);
  Send(*connection, ReadyToUse{});
  return Status::kOk;
}

Status Manager::Reject(Id id, Rejection rejection) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return Status::kInvalid;
  switch (found->second.state) {
    case State::kRequestReceived:
      rejection.subject = Subject::kRequest;
      break;
    case State::kReplyReceived:
      rejection.subject = Subject::kReply;
      break;
    case State::kRequestSent:
    case State::kReplySent:
      rejection.subject = Subject::kOther;
      break;
    default:
      return Status::kInvalid;
  }
  rejection.guid = config_.guid;
  Conclude(found->second, rejection);
  return Status::kOk;
}

Status Manager::NoteEstablished(Id id) {
  Connection* connection = Find(id, State::kReplySent);
  if (!connection) return Status::kInvalid;
  Establish(*connection);
  return Status::kOk;
}

Status Manager::Disconnect(Id id) {
  if (Connection* established = Find(id, State::kEstablished)) {
    established->transaction = client_.Random();
    SendUntilAnswered(*established, State::kDisconnectSent,
                      DisconnectRequest{established->qp.destination_qpn});
  } else if (Connection* asked = Find(id, State::kDisconnectReceived)) {
    Send(*asked, DisconnectReply{});
    Enter(*asked, State::kTimeWait);
  } else if (Connection* early = Find(id, State::kReplySent)) {
    // With the RTU lost, a server can finish its work before it hears that it is connected.
    early->disconnect_when_established = true;
  } else {
    return Status::kInvalid;
  }
  return Status::kOk;
}

Id Manager::Resolve(const Endpoint& listener, const Lookup& lookup, Duration grace) {
  Connection& connection = Create(listener);
  connection.grace = grace;
  SendUntilAnswered(connection, State::kLookupSent, lookup);
  return connection.id;
}

Status Manager::Answer(Id id, LookupReply reply) {
  Connection* connection = Find(id, State::kLookupReceived);
  if (!connection) return Status::kInvalid;
  reply.service_id = connection->service_id;
  Conclude(*connection, reply);
  return Status::kOk;
}

void Manager::Destroy(Id id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  switch (connection.state) {
    case State::kRequestSent:
      (void)Reject(id, {.reason = RejectReason::kTimeout});
      break;
    case State::kRequestReceived:
    case State::kReplySent:
    case State::kReplyReceived:
      (void)Reject(id, {.reason = RejectReason::kConsumer});
      break;
    case State::kLookupReceived:
      (void)Answer(id, {.status = LookupStatus::kRejected});
      break;
    case State::kEstablished:
    case State::kDisconnectReceived:
      (void)Disconnect(id);
      break;
    default:
      break;
  }
  connection.destroyed = true;
  if (connection.state == State::kDisconnectSent) return;  // Report() erases it
  Enter(connection, State::kClosed);
  connections_.erase(found);
}

// Our own kind finds out by probing that we have gone. A standard peer would wait for ever for a
// DREQ that was lost, and nobody will be here to repeat it.
void Manager::SayFarewell() {
  if (!config_.standard_roce) return;
  for (const auto& [id, connection] : connections_) {
    if (connection.state != State::kDisconnectSent) continue;
    engine_.SendManagementDatagram({config_.home, connection.peer}, connection.last_sent,
                                   /*farewell=*/true);
  }
}

Status Manager::Configure(Id id, QpAttributes& attributes) const {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return Status::kInvalid;
  const State state = found->second.state;
  if (state != State::kRequestReceived && state != State::kReplySent &&
      state != State::kReplyReceived && state != State::kEstablished) {
    return Status::kInvalid;
  }
  QpAttributes settled = found->second.qp;
  settled.state = attributes.state;
  settled.route = attributes.route;
  settled.access = kRemoteWrite | (settled.max_dest_rd_atomic ? kRemoteRead | kRemoteAtomic : 0);
  attributes = settled;
  return Status::kOk;
}

Time Manager::NextDeadline() const {
  return timers_.empty() ? next_probe_ : std::min(next_probe_, timers_.begin()->first);
}

void Manager::RunTimers() {
  while (!timers_.empty() && timers_.begin()->first <= engine_.now()) {
    Expire(connections_.at(timers_.begin()->second));
  }
  if (next_probe_ <= engine_.now()) ProbePeers();
}

Manager::Connection& Manager::Create(const Endpoint& peer) {
  const uint64_t random = client_.Random();
  uint32_t number = random;
  while (number == 0 || connections_.contains(Id{number})) ++number;
  Connection& connection = connections_[Id{number}];
  connection.id = Id{number};
  connection.peer = peer;
  connection.transaction = client_.Random();
  connection.qp.rq_psn = random >> 32 & kMask24;
  return connection;
}

Manager::Connection* Manager::Find(Id id, State state) {
  const auto found = connections_.find(id);
  return found != connections_.end() && found->second.state == state ? &found->second : nullptr;
}

// Every change of state passes through here, which keeps the timers and indexes true.
void Manager::Enter(Connection& connection, State state) {
  const auto is_half_open = [](State candidate) {
    return candidate == State::kRequestReceived || candidate == State::kReplySent ||
           candidate == State::kLookupReceived;
  };
  half_open_ += is_half_open(state);
  half_open_ -= is_half_open(connection.state);
  const std::pair peer_qp{connection.peer_guid, connection.qp.destination_qpn};
  if (state == State::kEstablished) peer_qps_[peer_qp] = connection.id;
  if (state != State::kEstablished && connection.state == State::kEstablished) {
    peer_qps_.erase(peer_qp);
  }
  connection.state = state;
  SetDeadline(connection, state == State::kTimeWait ? engine_.now() + config_.time_wait : kNever);
  if (state == State::kTimeWait || state == State::kClosed) Remember(connection, std::nullopt);
  if (state == State::kEstablished && config_.probe_interval > Duration{0} &&
      !config_.hears_of_deaths) {
    next_probe_ = std::min(next_probe_, engine_.now() + config_.probe_interval);
  }
}

void Manager::SetDeadline(Connection& connection, Time deadline) {
  timers_.erase({connection.deadline, connection.id});
  connection.deadline = deadline;
  if (deadline != kNever) timers_.insert({deadline, connection.id});
}

void Manager::Transmit(const Endpoint& to, const Mad& mad) {
  engine_.SendManagementDatagram({config_.home, to}, mad);
}

void Manager::Send(Connection& connection, const Message::Body& body) {
  connection.last_sent =
      Encode({connection.transaction, connection.id, connection.remote_id, body});
  Transmit(connection.peer, connection.last_sent);
}

void Manager::SendUntilAnswered(Connection& connection, State state, const Message::Body& body) {
  Enter(connection, state);
  Send(connection, body);
  connection.receipt_seen = false;
  connection.timeout = config_.first_timeout;
  connection.first_sent_at = engine_.now();
  connection.give_up_at = engine_.now() + config_.patience;
  SetDeadline(connection, engine_.now() + connection.timeout);
}

// Ends a handshake with a message that nothing acknowledges. If it is lost, the peer asks again.
void Manager::Conclude(Connection& connection, const Message::Body& answer) {
  Send(connection, answer);
  Remember(connection, connection.last_sent);
  Enter(connection, State::kClosed);
}

// Keeps a late copy of an ended request from being taken for a new one.
void Manager::Remember(const Connection& connection, const std::optional<Mad>& answer) {
  const Origin origin{connection.peer, connection.remote_id};
  const auto found = admitted_.find(origin);
  if (found == admitted_.end() || found->second != connection.id) return;
  admitted_.erase(found);
  ended_[origin] = answer;
  ended_order_.push_back(origin);
  if (ended_order_.size() > config_.max_remembered) {
    ended_.erase(ended_order_.front());
    ended_order_.pop_front();
  }
}

// The client may destroy the connection, so callers do not touch it afterwards.
void Manager::Report(Connection& connection, State state, EventKind kind,
                     const Message::Body& body) {
  const Event event{kind, connection.id, connection.peer, body};
  if (connection.destroyed) {
    Enter(connection, State::kClosed);
    connections_.erase(event.id);
    return;
  }
  Enter(connection, state);
  client_.OnEvent(event);
}

void Manager::Establish(Connection& connection) {
  const Id id = connection.id;
  const bool disconnect = connection.disconnect_when_established;
  Report(connection, State::kEstablished, EventKind::kEstablished);
  if (disconnect) (void)Disconnect(id);
}

void Manager::Expire(Connection& connection) {
  if (connection.state == State::kTimeWait) {
    Report(connection, State::kClosed, EventKind::kTimeWaitOver);
  } else if (engine_.now() < connection.give_up_at ||
             (config_.never_give_up && !connection.destroyed)) {
    if (IsLookingForListener(connection)) {
      Listener listener = {connection.peer, connection.grace};
      client_.Relocate(connection.id, listener);
      connection.peer = listener.endpoint;
      connection.grace = listener.grace;
    }
    Transmit(connection.peer, connection.last_sent);
    connection.timeout = std::min(2 * connection.timeout, config_.longest_timeout);
    SetDeadline(connection, engine_.now() + connection.timeout);
  } else if (connection.state == State::kDisconnectSent) {
    Report(connection, State::kTimeWait, EventKind::kDisconnectTimedOut);
  } else {
    // The peer may hear us although we cannot hear it.
    (void)Reject(connection.id, {.reason = RejectReason::kTimeout});
    Report(connection, State::kClosed, EventKind::kTimedOut);
  }
}

void Manager::ProbePeers() {
  std::set<Endpoint> peers;
  for (const auto& [id, connection] : connections_) {
    if (connection.state == State::kEstablished) peers.insert(connection.peer);
  }
  for (const Endpoint& peer : peers) Transmit(peer, Encode({.body = Probe{}}));
  const Time next = engine_.now() + config_.probe_interval;
  next_probe_ = peers.empty() || next > last_probe_ ? kNever : next;
}

void Manager::OnProcessGone() {
  next_probe_ = engine_.now();
  last_probe_ = engine_.now() + config_.patience;
}

}  // namespace softrvt::rvt::cm
