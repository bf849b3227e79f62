// The commands that send a message to the peer.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>

#include "provider/log.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

namespace cm = rvt::cm;

constexpr uint8_t kMaxRetries = 7;

int ErrnoOf(rvt::Status status) {
  if (status == rvt::Status::kOk) return 0;
  return Refuse(EINVAL, "rdma_cm: the connection has ended, or is not at this step");
}

template <typename Command>
int CopyPrivateData(const Command& from, rvt::MutableBytes to) {
  if (from.private_data_len > to.size()) {
    return Refuse(EINVAL, "rdma_cm: %u bytes of private data, where %zu fit", from.private_data_len,
                  to.size());
  }
  std::copy_n(from.private_data, from.private_data_len, to.begin());
  return 0;
}

// Fills what a Request and a Lookup have in common.
template <typename Message>
int AddressTo(const Identifier& id, const rdma_ucm_conn_param& parameters, Message& message) {
  message.service_id = cm::ServiceId(id.port_space, id.destination.port);
  cm::IpHeader{{id.source.ip, id.source.port}, id.destination.ip}.Store(message.private_data);
  return CopyPrivateData(parameters, std::span(message.private_data).subspan(cm::IpHeader::kBytes));
}

cm::QpOffer OfferOf(const rdma_ucm_conn_param& parameters) {
  return {.qpn = rvt::Qpn{parameters.qp_num},
          .responder_resources = parameters.responder_resources,
          .initiator_depth = parameters.initiator_depth,
          .rnr_retry = std::min(parameters.rnr_retry_count, kMaxRetries),
          .flow_control = parameters.flow_control != 0,
          .srq = parameters.srq != 0};
}

}  // namespace

int Service::Connect(Identifier& id, const rdma_ucm_connect& command) {
  const rdma_ucm_conn_param& parameters = command.conn_param;
  if (!parameters.valid || id.stage != Identifier::Stage::kRouteResolved) {
    return Refuse(EINVAL, "rdma_connect: it must follow rdma_resolve_route, once");
  }
  if (id.destination.ip.is_multicast()) {
    return Refuse(EINVAL, "rdma_connect: a multicast group can only be joined");
  }
  if (const int error = id.agent->Start()) return error;
  const auto [listener, grace] = Locate(id);
  if (id.qp_type == rvt::QpType::kUd) {
    cm::Lookup lookup;
    if (const int error = AddressTo(id, parameters, lookup)) return error;
    id.connection = id.agent->manager().Resolve(listener, lookup, grace);
  } else {
    cm::Request request = {.qp = OfferOf(parameters),
                           .unreliable = id.qp_type == rvt::QpType::kUc,
                           .mtu_code = cm::MtuCode(id.mtu),
                           .retry_count = std::min(parameters.retry_count, kMaxRetries),
                           .sender_gid = id.source.ip,
                           .receiver_gid = id.destination.ip,
                           .traffic_class = id.type_of_service};
    request.ack_timeout = id.ack_timeout.value_or(request.ack_timeout);
    if (const int error = AddressTo(id, parameters, request)) return error;
    id.connection = id.agent->manager().Connect(listener, request, grace);
  }
  id.agent->connections()[id.connection] = &id;
  id.stage = Identifier::Stage::kConnecting;
  return 0;
}

int Service::Accept(Identifier& id, const rdma_ucm_accept& command) {
  if (id.stage != Identifier::Stage::kConnecting) return EINVAL;
  const rdma_ucm_conn_param& parameters = command.conn_param;
  if (!parameters.valid) return ErrnoOf(id.agent->manager().Confirm(id.connection));
  int error = 0;
  if (id.qp_type == rvt::QpType::kUd) {
    if (parameters.qkey != 0) id.qkey = parameters.qkey;
    cm::LookupReply reply = {.qpn = rvt::Qpn{parameters.qp_num}, .qkey = id.qkey};
    error = CopyPrivateData(parameters, reply.private_data);
    if (!error) error = ErrnoOf(id.agent->manager().Answer(id.connection, reply));
  } else {
    cm::Reply reply = {.qp = OfferOf(parameters)};
    error = CopyPrivateData(parameters, reply.private_data);
    if (!error) error = ErrnoOf(id.agent->manager().Accept(id.connection, reply));
  }
  if (!error) id.uid = command.uid;
  // As in Linux, an accept that fails rejects the peer, which would otherwise wait.
  if (error) (void)Reject(id, {});
  return error;
}

int Service::Reject(Identifier& id, const rdma_ucm_reject& command) {
  if (id.stage != Identifier::Stage::kConnecting) return EINVAL;
  if (id.qp_type == rvt::QpType::kUd) {
    cm::LookupReply reply = {.status = cm::LookupStatus::kRejected};
    if (const int error = CopyPrivateData(command, reply.private_data)) return error;
    return ErrnoOf(id.agent->manager().Answer(id.connection, reply));
  }
  cm::Rejection rejection;
  if (command.reason != 0) rejection.reason = cm::RejectReason{command.reason};
  if (rejection.reason != cm::RejectReason::kConsumer &&
      rejection.reason != cm::RejectReason::kVendorOption) {
    return EINVAL;
  }
  if (const int error = CopyPrivateData(command, rejection.private_data)) return error;
  return ErrnoOf(id.agent->manager().Reject(id.connection, rejection));
}

int Service::Notify(Identifier& id, const rdma_ucm_notify& command) {
  if (id.stage != Identifier::Stage::kConnecting || command.event != IBV_EVENT_COMM_EST) {
    return EINVAL;
  }
  if (id.agent->manager().NoteEstablished(id.connection) == rvt::Status::kOk) return 0;
  return id.agent->manager().IsEstablished(id.connection) ? EISCONN : EINVAL;
}

int Service::Disconnect(Identifier& id, const rdma_ucm_disconnect&) {
  if (id.stage != Identifier::Stage::kConnecting) return EINVAL;
  (void)id.agent->manager().Disconnect(
      id.connection);  // Linux lets it be repeated, or follow a failure
  return 0;
}

}  // namespace softrvt::provider::ucma
