// Turns the connection manager's events into librdmacm's.
#include <algorithm>
#include <cerrno>

#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

namespace cm = rvt::cm;

// Like Linux, this reports the whole field, padding included.
template <typename Parameters>
void SetPrivateData(rvt::Bytes data, Parameters& parameters) {
  std::ranges::copy(data, parameters.private_data);
  parameters.private_data_len = data.size();
}

// The depths are swapped, so that they read as what the receiver of the event should use.
rdma_ucm_event_resp Describe(const cm::QpOffer& peer, rvt::Bytes private_data) {
  rdma_ucm_event_resp response = {};
  response.param.conn = {.qp_num = rvt::Raw(peer.qpn),
                         .srq = peer.srq,
                         .responder_resources = peer.initiator_depth,
                         .initiator_depth = peer.responder_resources,
                         .flow_control = peer.flow_control,
                         .rnr_retry_count = peer.rnr_retry};
  SetPrivateData(private_data, response.param.conn);
  return response;
}

}  // namespace

void Service::OnEvent(Agent& agent, const cm::Event& event) {
  if (event.kind == cm::EventKind::kRequest || event.kind == cm::EventKind::kLookup) {
    return OnRequest(agent, event);
  }
  Identifier& id = *agent.connections().at(event.id);
  ReleasePublicPort(id);  // the handshake is over, or this is the side that began it
  switch (event.kind) {
    case cm::EventKind::kReply: {
      const auto& reply = std::get<cm::Reply>(event.body);
      return Post(id, EventType::kConnectResponse, 0, Describe(reply.qp, reply.private_data));
    }
    case cm::EventKind::kEstablished:
      return Post(id, EventType::kEstablished);
    case cm::EventKind::kRejected: {
      const auto& rejection = std::get<cm::Rejection>(event.body);
      return Post(id, EventType::kRejected, rvt::Raw(rejection.reason),
                  Describe({}, rejection.private_data));
    }
    case cm::EventKind::kTimedOut:
      return Post(id, EventType::kUnreachable, -ETIMEDOUT);
    case cm::EventKind::kDisconnected:
      return Post(id, EventType::kDisconnected);
    case cm::EventKind::kDisconnectTimedOut:
      return Post(id, EventType::kDisconnected, -ETIMEDOUT);
    case cm::EventKind::kTimeWaitOver:
      return Post(id, EventType::kTimeWaitExit);
    default:
      return OnLookupReply(id, std::get<cm::LookupReply>(event.body));
  }
}

void Service::OnRequest(Agent& agent, const cm::Event& event) {
  const auto* request = std::get_if<cm::Request>(&event.body);
  const auto* lookup = std::get_if<cm::Lookup>(&event.body);
  const rvt::Bytes data = request ? rvt::Bytes(request->private_data) : lookup->private_data;
  Identifier& listener =
      *FindListener(agent, request ? request->service_id : lookup->service_id, data);
  rvt::QpType type = rvt::QpType::kUd;
  if (request) type = request->unreliable ? rvt::QpType::kUc : rvt::QpType::kRc;
  Identifier* id = type == listener.qp_type ? Spawn(agent, listener, event, data) : nullptr;
  if (!id) return agent.manager().Destroy(event.id);

  rdma_ucm_event_resp response = {};
  if (request) {
    id->mtu = cm::MtuBytes(request->mtu_code);
    response = Describe(request->qp, data.subspan(cm::IpHeader::kBytes));
    response.param.conn.retry_count = request->retry_count;
  } else {
    SetPrivateData(data.subspan(cm::IpHeader::kBytes), response.param.ud);
  }
  response.uid = listener.uid;
  response.id = id->handle;
  response.event = rvt::Raw(EventType::kConnectRequest);
  --listener.backlog;
  listener.channel->Push({listener.handle, response});
}

Identifier* Service::Spawn(Agent& agent, Identifier& listener, const cm::Event& event,
                           rvt::Bytes private_data) {
  Identifier* id = NewIdentifier();
  if (!id) return nullptr;
  const cm::IpHeader header = *cm::IpHeader::Load(private_data);
  // A QP follows the address that we report, so it must lead to whoever sent the request.
  const Path back = agent.device().PathTo(header.source.ip);
  const bool leads_back = agent.device().CarrierOf({back.gid, event.peer.port}) == event.peer.ip;
  id->agent = &agent;
  id->has_device = true;
  id->source = Address::Of(header.destination, listener.source.port);
  id->destination = Address::Of(leads_back ? header.source.ip : event.peer.ip, header.source.port);
  id->port_space = listener.port_space;
  id->qp_type = listener.qp_type;
  id->type_of_service = listener.type_of_service;
  id->stage = Identifier::Stage::kConnecting;
  id->connection = event.id;
  agent.connections()[event.id] = id;
  // The request may be repeated after the listener has gone, and must not find its port closed.
  HoldPublicPort(*id);
  return id;
}

void Service::OnLookupReply(Identifier& id, const cm::LookupReply& reply) {
  rdma_ucm_event_resp response = {};
  response.param.ud = {.qp_num = rvt::Raw(reply.qpn), .qkey = reply.qkey};
  SetPrivateData(reply.private_data, response.param.ud);
  if (reply.status != cm::LookupStatus::kFound) {
    return Post(id, EventType::kUnreachable, rvt::Raw(reply.status), response);
  }
  response.param.ud.ah_attr = AddressHandleOf(id);
  Post(id, EventType::kEstablished, 0, response);
}

}  // namespace softrvt::provider::ucma
