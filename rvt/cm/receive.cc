// What the manager does with each message, and with the news that a peer is gone.
#include <algorithm>
#include <vector>

#include "rvt/cm/manager.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt::cm {
namespace {

// After a Receipt, Linux goes on for 15 of the timeouts that it names.
constexpr int kServiceTimeouts = 15;

void TakeOffer(const QpOffer& peer, QpAttributes& qp) {
  qp.destination_qpn = peer.qpn;
  qp.sq_psn = peer.starting_psn;
  qp.rnr_retry = peer.rnr_retry;
  qp.max_rd_atomic = std::min(peer.responder_resources, kMaxRdAtomic);
  qp.max_dest_rd_atomic = std::min(peer.initiator_depth, kMaxRdAtomic);
}

// An answer that needs no connection.
Mad AnswerTo(const Message& message, const Message::Body& body) {
  return Encode({message.transaction, message.receiver, message.sender, body});
}

}  // namespace

void Manager::OnDatagram(const Route& route, Bytes mad) {
  const std::optional<Message> message = Decode(mad);
  if (!message) return;
  Endpoint from = route.source;
  if (config_.standard_roce) from.port = kRocePort;
  std::visit([&](const auto& body) { Handle(from, *message, body); }, message->body);
}

// Null unless the Request or Lookup is new and the client wants it.
Manager::Connection* Manager::AdmitNew(const Endpoint& from, const Message& message,
                                       uint64_t service_id, Bytes private_data) {
  const Origin origin{from, message.sender};
  if (AnswerDuplicate(origin)) return nullptr;
  const Admission admission = client_.Admit(service_id, private_data);
  if (admission == Admission::kNoListener) {
    Transmit(from,
             std::holds_alternative<Lookup>(message.body)
                 ? AnswerTo(message, LookupReply{LookupStatus::kUnsupported, service_id})
                 : AnswerTo(message, Rejection{Subject::kRequest, RejectReason::kInvalidService}));
  }
  if (admission != Admission::kAdmit || half_open_ >= config_.max_half_open) return nullptr;
  Connection& connection = Create(from);
  connection.remote_id = message.sender;
  connection.transaction = message.transaction;
  connection.service_id = service_id;
  admitted_[origin] = connection.id;
  return &connection;
}

// A new request from a QP that we take for connected means that its owner has forgotten the old
// connection. As in Linux, the request is rejected and that connection is ended.
bool Manager::RejectIfStale(const Endpoint& from, const Message& message, const QpOffer& offer) {
  const auto old = peer_qps_.find({offer.guid, offer.qpn});
  const Origin origin{from, message.sender};
  if (old == peer_qps_.end() || admitted_.contains(origin) || ended_.contains(origin)) return false;
  if (connections_.at(old->second).peer.ip != from.ip) return false;
  Transmit(from, AnswerTo(message, Rejection{Subject::kRequest, RejectReason::kStale}));
  (void)Disconnect(old->second);
  return true;
}

bool Manager::AnswerDuplicate(const Origin& origin) {
  if (const auto ended = ended_.find(origin); ended != ended_.end()) {
    if (ended->second) Transmit(origin.first, *ended->second);
    return true;
  }
  const auto admitted = admitted_.find(origin);
  if (admitted == admitted_.end()) return false;
  Connection& connection = connections_.at(admitted->second);
  if (connection.state == State::kRequestReceived) Send(connection, Receipt{Subject::kRequest});
  if (connection.state == State::kReplySent) Transmit(connection.peer, connection.last_sent);
  return true;
}

// The connection that a message names, if it comes from that connection's peer.
Manager::Connection* Manager::Addressee(const Endpoint& from, const Message& message) {
  Id id = message.receiver;
  if (const auto admitted = admitted_.find({from, message.sender});
      id == Id{} && admitted != admitted_.end()) {
    id = admitted->second;  // a sender that gives up before it has heard from us
  }
  const auto found = connections_.find(id);
  if (found == connections_.end()) return nullptr;
  Connection& connection = found->second;
  if (connection.state == State::kRequestSent || connection.state == State::kLookupSent) {
    // The answer comes from the peer's home port, which we do not know yet.
    return connection.peer.ip == from.ip ? &connection : nullptr;
  }
  return connection.peer == from && connection.remote_id == message.sender ? &connection : nullptr;
}

void Manager::Handle(const Endpoint& from, const Message& message, const Request& request) {
  if (RejectIfStale(from, message, request.qp)) return;
  Connection* connection = AdmitNew(from, message, request.service_id, request.private_data);
  if (!connection) return;
  TakeOffer(request.qp, connection->qp);
  connection->peer_guid = request.qp.guid;
  connection->qp.mtu = MtuBytes(request.mtu_code);
  connection->qp.timeout = request.ack_timeout;
  connection->qp.retry_count = request.retry_count;
  Report(*connection, State::kRequestReceived, EventKind::kRequest, request);
}

void Manager::Handle(const Endpoint& from, const Message& message, const Receipt& receipt) {
  Connection* connection = Addressee(from, message);
  if (!connection || connection->receipt_seen || receipt.subject > Subject::kReply) return;
  if (connection->state !=
      (receipt.subject == Subject::kRequest ? State::kRequestSent : State::kReplySent)) {
    return;
  }
  // The repeats go on, since only they can recover a lost REJ or notice that the peer has died.
  connection->receipt_seen = true;
  connection->give_up_at += kServiceTimeouts * AckTimeoutOf(receipt.service_timeout);
}

void Manager::Handle(const Endpoint& from, const Message& message, const Rejection& rejection) {
  Connection* connection = Addressee(from, message);
  if (!connection) return;
  if (rejection.reason == RejectReason::kInvalidService && MayYetFindListener(*connection)) return;
  switch (connection->state) {
    case State::kRequestSent:
    case State::kRequestReceived:
    case State::kReplySent:
    case State::kReplyReceived:
      return Report(*connection, State::kClosed, EventKind::kRejected, rejection);
    case State::kEstablished:
      // kInvalidId answers a stray copy of the REP, and a DREQ has been sent as well.
      if (rejection.reason == RejectReason::kInvalidId) return;
      return Report(*connection, State::kClosed, EventKind::kRejected, rejection);
    default:
      return;
  }
}

void Manager::Handle(const Endpoint& from, const Message& message, const Reply& reply) {
  Connection* connection = Addressee(from, message);
  if (!connection || connection->state == State::kClosed) {
    Transmit(from, AnswerTo(message, Rejection{Subject::kReply, RejectReason::kInvalidId}));
  } else if (connection->state == State::kRequestSent) {
    connection->peer = from;
    connection->remote_id = message.sender;
    TakeOffer(reply.qp, connection->qp);
    connection->peer_guid = reply.qp.guid;
    Report(*connection, State::kReplyReceived, EventKind::kReply, reply);
  } else if (connection->state == State::kReplyReceived) {
    Send(*connection, Receipt{Subject::kReply});
  } else if (connection->state == State::kEstablished) {
    Send(*connection, ReadyToUse{});
  }
}

void Manager::Handle(const Endpoint& from, const Message& message, const ReadyToUse&) {
  Connection* connection = Addressee(from, message);
  if (connection && connection->state == State::kReplySent) Establish(*connection);
}

void Manager::Handle(const Endpoint& from, const Message& message, const DisconnectRequest&) {
  Connection* connection = Addressee(from, message);
  if (connection && connection->state == State::kReplySent) {
    Establish(*connection);  // only the RTU was lost
    connection = Addressee(from, message);
  }
  const State state = connection ? connection->state : State::kClosed;
  if (state == State::kEstablished) {
    connection->transaction = message.transaction;
    Report(*connection, State::kDisconnectReceived, EventKind::kDisconnected);
  } else if (state == State::kDisconnectSent) {
    Transmit(from, AnswerTo(message, DisconnectReply{}));
    Report(*connection, State::kTimeWait, EventKind::kDisconnected);
  } else if (state == State::kTimeWait || state == State::kClosed) {
    Transmit(from, AnswerTo(message, DisconnectReply{}));
  }
}

void Manager::Handle(const Endpoint& from, const Message& message, const DisconnectReply&) {
  Connection* connection = Addressee(from, message);
  if (connection && connection->state == State::kDisconnectSent) {
    Report(*connection, State::kTimeWait, EventKind::kDisconnected);
  }
}

void Manager::Handle(const Endpoint& from, const Message& message, const Lookup& lookup) {
  Connection* connection = AdmitNew(from, message, lookup.service_id, lookup.private_data);
  if (connection) Report(*connection, State::kLookupReceived, EventKind::kLookup, lookup);
}

void Manager::Handle(const Endpoint& from, const Message& message, const LookupReply& reply) {
  Connection* connection = Addressee(from, message);
  if (!connection || connection->state != State::kLookupSent) return;
  if (reply.status == LookupStatus::kUnsupported && MayYetFindListener(*connection)) return;
  Report(*connection, State::kClosed, EventKind::kLookupReply, reply);
}

void Manager::OnUnreachable(const Endpoint& destination, Bytes quoted) {
  // A listener may have come since this request left, so other requests to it are left alone.
  std::optional<Id> only;
  if (const std::optional<Packet> packet = ParsePacket(quoted)) {
    if (packet->header.destination != kManagementQpn) {
      // Some QP's peer is gone. Find out whose before that QP runs out of retries.
      if (next_probe_ != kNever) next_probe_ = engine_.now();
      return;
    }
    const std::optional<Message> message = Decode(packet->payload);
    if (message && (std::holds_alternative<Request>(message->body) ||
                    std::holds_alternative<Lookup>(message->body))) {
      only = message->sender;
    }
  }
  std::vector<Id> lost;
  for (const auto& [id, connection] : connections_) {
    if (connection.peer == destination && only.value_or(id) == id) lost.push_back(id);
  }
  for (const Id id : lost) {
    if (const auto found = connections_.find(id); found != connections_.end()) {
      LosePeer(found->second);
    }
  }
}

bool Manager::IsLookingForListener(const Connection& connection) {
  return (connection.state == State::kRequestSent || connection.state == State::kLookupSent) &&
         !connection.receipt_seen;
}

bool Manager::MayYetFindListener(const Connection& connection) const {
  return IsLookingForListener(connection) &&
         engine_.now() < connection.first_sent_at + connection.grace;
}

// Acts as if the message had come that the peer's kernel would have sent.
void Manager::LosePeer(Connection& connection) {
  if (MayYetFindListener(connection)) return;
  switch (connection.state) {
    case State::kRequestSent:
      return Report(
          connection, State::kClosed, EventKind::kRejected,
          Rejection{Subject::kRequest, connection.receipt_seen ? RejectReason::kConsumer
                                                               : RejectReason::kInvalidService});
    case State::kRequestReceived:
    case State::kReplySent:
    case State::kReplyReceived:
      return Report(connection, State::kClosed, EventKind::kRejected, Rejection{});
    case State::kEstablished:
      return Report(connection, State::kDisconnectReceived, EventKind::kDisconnected);
    case State::kDisconnectSent:
      return Report(connection, State::kTimeWait, EventKind::kDisconnected);
    case State::kLookupSent:
      return Report(connection, State::kClosed, EventKind::kLookupReply,
                    LookupReply{LookupStatus::kUnsupported});
    default:
      return;
  }
}

}  // namespace softrvt::rvt::cm
