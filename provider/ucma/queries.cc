// The commands that describe an identifier's path and its QP.
#include <infiniband/verbs.h>
#include <rdma/rdma_netlink.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "provider/log.h"
#include "provider/ucma/service.h"
#include "rvt/wire/header.h"

namespace softrvt::provider::ucma {
namespace {

constexpr uint8_t kPort = 1;
constexpr uint8_t kHopLimit = 64;
constexpr uint8_t kExactly = 2;  // a path record's selector

constexpr uint32_t kInitMask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr uint32_t kRtrMask =
    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr uint32_t kReliableRtrMask = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kRtsMask = IBV_QP_STATE | IBV_QP_SQ_PSN;
constexpr uint32_t kReliableRtsMask =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

// As Linux numbers the states of an identifier.
uint8_t StateCodeOf(Identifier::Stage stage) {
  constexpr uint8_t kCodes[] = {0, 7, 8, 2, 4, 5};
  return kCodes[rvt::Raw(stage)];
}

void PutAddress(uint16_t type, const Address& address, shim::Attributes& attributes) {
  if (address.family == AF_UNSPEC) return;
  const sockaddr_in6 stored = address.Store();
  sockaddr_storage storage = {};
  std::memcpy(&storage, &stored, sizeof stored);
  attributes.Put(type, &storage, sizeof storage);
}

}  // namespace

// As in Linux, an identifier shows on its device, and a listener on each that it listens on.
void Service::AddTo(Inventory& inventory) {
  for (auto& [handle, id] : identifiers_) {
    for (Agent* agent : agents_) {
      const bool listens = id.stage == Identifier::Stage::kListening && id.claims.contains(agent);
      if (!listens && !(id.has_device && id.agent == agent)) continue;
      shim::Attributes attributes;
      if (id.has_device) attributes.Put32(RDMA_NLDEV_ATTR_PORT_INDEX, kPort);
      attributes.Put8(RDMA_NLDEV_ATTR_RES_STATE, StateCodeOf(id.stage));
      attributes.Put32(RDMA_NLDEV_ATTR_RES_PS, id.port_space);
      PutAddress(RDMA_NLDEV_ATTR_RES_SRC_ADDR, id.source, attributes);
      PutAddress(RDMA_NLDEV_ATTR_RES_DST_ADDR, id.destination, attributes);
      Device& device = agent->device();
      inventory.List(device, topology::Listed::kCmId, id.listed_as[device.index()], attributes);
    }
  }
}

ib_uverbs_ah_attr Service::AddressHandleOf(const Identifier& id) const {
  ib_uverbs_ah_attr handle = {.grh = {.sgid_index = id.agent->identity().IndexOf(id.source.ip),
                                      .hop_limit = kHopLimit,
                                      .traffic_class = id.type_of_service},
                              .is_global = 1,
                              .port_num = kPort};
  // A path stays within one IP version, and the table may have no GID of the identifier's.
  const rvt::IpAddress& own = id.agent->addressing().own();
  const bool mixed = handle.grh.sgid_index == 0 && own.is_v4() != id.destination.ip.is_v4();
  std::ranges::copy((mixed ? own : id.destination.ip).bytes, handle.grh.dgid);
  return handle;
}

int Service::QueryRoute(Identifier& id, const rdma_ucm_query&, rdma_ucm_query_route_resp& route) {
  route.src_addr = id.source.Store();
  route.dst_addr = id.destination.Store();
  route.ibdev_index = ~0U;  // unknown, as it is to libibverbs without netlink
  if (!id.has_device) return 0;
  route.node_guid = htobe64(id.agent->identity().guid);
  route.port_num = kPort;
  route.num_paths = id.stage >= Identifier::Stage::kRouteResolved;
  ib_user_path_rec& path = route.ib_route[0];
  path = {.reversible = 1,
          .mtu = rvt::cm::MtuCode(id.mtu),
          .pkey = rvt::kDefaultPkey,
          .hop_limit = kHopLimit,
          .traffic_class = id.type_of_service,
          .numb_path = 1,
          .mtu_selector = kExactly,
          .rate_selector = kExactly,
          .rate = IBV_RATE_25_GBPS,  // as ibv_query_port has it
          .packet_life_time_selector = kExactly,
          .packet_life_time = static_cast<uint8_t>(rvt::cm::kDefaultAckTimeout - 1)};
  std::ranges::copy(id.source.ip.bytes, path.sgid);
  std::ranges::copy(id.destination.ip.bytes, path.dgid);
  return 0;
}

int Service::QueryQpAttributes(Identifier& id, const rdma_ucm_init_qp_attr& command,
                               ib_uverbs_qp_attr& attributes) {
  if (!id.has_device) return Refuse(EINVAL, "rdma_init_qp_attr: no address is resolved yet");
  attributes.qp_state = command.qp_state;
  attributes.port_num = kPort;
  if (id.qp_type == rvt::QpType::kUd) {
    attributes.qp_attr_mask = kInitMask | IBV_QP_QKEY;
    attributes.qkey = id.qkey;
    return 0;
  }
  rvt::QpAttributes qp;
  const bool settled = id.agent->manager().Configure(id.connection, qp) == rvt::Status::kOk;
  const bool reliable = id.qp_type == rvt::QpType::kRc;
  if (command.qp_state == IBV_QPS_INIT) {
    attributes.qp_attr_mask = kInitMask | IBV_QP_ACCESS_FLAGS;
    attributes.qp_access_flags = qp.access;
  } else if (command.qp_state == IBV_QPS_RTR && settled) {
    attributes.qp_attr_mask = kRtrMask | (reliable ? kReliableRtrMask : 0);
    attributes.ah_attr = AddressHandleOf(id);
    attributes.path_mtu = rvt::cm::MtuCode(qp.mtu);
    attributes.dest_qp_num = rvt::Raw(qp.destination_qpn);
    attributes.rq_psn = qp.rq_psn;
    attributes.max_dest_rd_atomic = qp.max_dest_rd_atomic;
    attributes.min_rnr_timer = qp.min_rnr_timer;
  } else if (command.qp_state == IBV_QPS_RTS && settled) {
    attributes.qp_attr_mask = kRtsMask | (reliable ? kReliableRtsMask : 0);
    attributes.sq_psn = qp.sq_psn;
    attributes.timeout = id.ack_timeout.value_or(qp.timeout);
    attributes.retry_cnt = qp.retry_count;
    attributes.rnr_retry = qp.rnr_retry;
    attributes.max_rd_atomic = qp.max_rd_atomic;
  } else {
    return Refuse(EINVAL, "rdma_init_qp_attr: the peer has not answered, or has given up");
  }
  return 0;
}

}  // namespace softrvt::provider::ucma
