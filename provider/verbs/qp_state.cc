// Modifying and querying QPs, and the paths that QPs and address handles hold.
#include "provider/link/socket_address.h"
#include "provider/verbs/objects.h"
#include "provider/verbs/operations.h"
#include "provider/verbs/transitions.h"
#include "rvt/wire/header.h"

namespace softrvt::provider::verbs {
namespace {

using rvt::kMask24;

constexpr rvt::Access kQpRights =
    rvt::kLocalWrite | rvt::kRemoteWrite | rvt::kRemoteRead | rvt::kRemoteAtomic | rvt::kBindWindow;

// Finds the address that carries packets along a path, or returns an errno. A path without a GRH,
// which hardware would refuse, leads to this host: the QPN says the rest.
int Resolve(ibv_context* context, const Addressing& addressing, const ibv_ah_attr& path,
            rvt::IpAddress& carrier) {
  const std::vector<bool>& in_use = Context::Of(context).gid_in_use;
  if (path.is_global && (path.grh.sgid_index >= in_use.size() || !in_use[path.grh.sgid_index])) {
    return Refuse(EINVAL, "there is no GID with index %u", path.grh.sgid_index);
  }
  rvt::IpAddress gid;
  if (path.is_global) std::memcpy(gid.bytes.data(), path.grh.dgid.raw, gid.bytes.size());
  constexpr uint8_t kV6Multicast = 0xff, kV4Multicast = 0xe;
  if (gid.is_v4() ? gid.bytes[12] >> 4 == kV4Multicast : gid.bytes[0] == kV6Multicast) {
    return Refuse(EOPNOTSUPP, "multicast is not supported");
  }
  if (!addressing.CanReach(gid)) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      Warn(
          "cannot reach %s from %s. Between hosts, give each side --addr with an address of its "
          "own, of the same IP version.",
          TextOf(gid).c_str(), TextOf(addressing.own()).c_str());
    }
    return errno = ENETUNREACH;
  }
  carrier = addressing.CarrierOf(gid);
  return 0;
}

int CheckRanges(const ibv_qp_attr& given, int mask) {
  const struct {
    int bit;
    const char* name;
    uint32_t value, low, high;
  } ranges[] = {
      {IBV_QP_PKEY_INDEX, "pkey_index", given.pkey_index, 0, 0},
      {IBV_QP_PORT, "port_num", given.port_num, kPort, kPort},
      {IBV_QP_PATH_MTU, "path_mtu", given.path_mtu, IBV_MTU_256, IBV_MTU_4096},
      {IBV_QP_DEST_QPN, "dest_qp_num", given.dest_qp_num, 0, kMask24},
      {IBV_QP_TIMEOUT, "timeout", given.timeout, 0, 31},
      {IBV_QP_RETRY_CNT, "retry_cnt", given.retry_cnt, 0, 7},
      {IBV_QP_RNR_RETRY, "rnr_retry", given.rnr_retry, 0, 7},
      {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", given.min_rnr_timer, 0, 31},
      {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", given.max_rd_atomic, 0, rvt::kMaxRdAtomic},
      {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", given.max_dest_rd_atomic, 0,
       rvt::kMaxRdAtomic},
  };
  for (const auto& [bit, name, value, low, high] : ranges) {
    if ((mask & bit) && (value < low || value > high)) {
      return Refuse(EINVAL, "ibv_modify_qp: %s is %u, outside %u..%u", name, value, low, high);
    }
  }
  return 0;
}

void Apply(const ibv_qp_attr& given, int mask, rvt::QpAttributes& next) {
  if (mask & IBV_QP_STATE) next.state = static_cast<rvt::QpState>(given.qp_state);
  if (mask & IBV_QP_ACCESS_FLAGS) next.access = given.qp_access_flags & kQpRights;
  if (mask & IBV_QP_QKEY) next.qkey = given.qkey;
  if (mask & IBV_QP_PATH_MTU) next.mtu = MtuBytes(given.path_mtu);
  if (mask & IBV_QP_DEST_QPN) next.destination_qpn = rvt::Qpn{given.dest_qp_num};
  if (mask & IBV_QP_RQ_PSN) next.rq_psn = given.rq_psn & kMask24;
  if (mask & IBV_QP_SQ_PSN) next.sq_psn = given.sq_psn & kMask24;
  if (mask & IBV_QP_TIMEOUT) next.timeout = given.timeout;
  if (mask & IBV_QP_RETRY_CNT) next.retry_count = given.retry_cnt;
  if (mask & IBV_QP_RNR_RETRY) next.rnr_retry = given.rnr_retry;
  if (mask & IBV_QP_MIN_RNR_TIMER) next.min_rnr_timer = given.min_rnr_timer;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) next.max_rd_atomic = given.max_rd_atomic;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) next.max_dest_rd_atomic = given.max_dest_rd_atomic;
  next.notify_drained = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && given.en_sqd_async_notify;
}

int Modify(Qp& qp, const ibv_qp_attr& given, int mask) {
  Device& device = *qp.device;
  const Device::Lock lock(device);
  rvt::QpAttributes next = device.engine().QueryQp(*qp.queue);
  const auto from = static_cast<ibv_qp_state>(next.state);
  const ibv_qp_state to = mask & IBV_QP_STATE ? given.qp_state : from;
  if ((mask & IBV_QP_CUR_STATE) && given.cur_qp_state != from) {
    return Refuse(EINVAL, "ibv_modify_qp: cur_qp_state is wrong; the QP is in %s",
                  Name(next.state));
  }
  if (const int error = CheckTransition(qp.qp_base.qp_type, from, to, mask)) return error;
  if (const int error = CheckRanges(given, mask)) return error;
  Apply(given, mask, next);

  if (qp.qp_base.qp_type == IBV_QPT_UD) next.mtu = device.port_mtu();
  if ((mask & IBV_QP_PATH_MTU) && next.mtu > device.max_mtu()) {
    return Refuse(EINVAL, "ibv_modify_qp: the link carries no path_mtu above %u", device.max_mtu());
  }
  if (mask & IBV_QP_AV) {
    rvt::IpAddress carrier;
    if (const int error =
            Resolve(qp.qp_base.context, device.addressing(), given.ah_attr, carrier)) {
      return error;
    }
    next.route = device.addressing().RouteBetween(qp.qpn(), carrier, next.destination_qpn);
    if (!device.AcceptsPeer(qp.qpn(), next)) return errno = EHOSTUNREACH;
  }
  if (const int error = ErrnoOf(device.engine().ModifyQp(*qp.queue, next))) return error;
  if (mask & IBV_QP_AV) qp.path = given.ah_attr;
  if (to == IBV_QPS_RESET) {
    qp.path = {};
    device.engine().PurgeCompletions(*qp.queue);
  }
  return 0;
}

int ModifyQp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  Qp& qp = Qp::Of(handle);
  if (qp.device->inherited()) return RefuseInherited();
  const int error = Modify(qp, *attributes, mask);
  return error ? errno = error : 0;
}

int QueryQp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* init) {
  Qp& qp = Qp::Of(handle);
  if (qp.device->inherited()) return RefuseInherited();
  const Device::Lock lock(*qp.device);
  const rvt::QpAttributes now = qp.device->engine().QueryQp(*qp.queue);
  const auto state = static_cast<ibv_qp_state>(now.state);
  *attributes = {.qp_state = state,
                 .cur_qp_state = state,
                 .path_mtu = MtuCode(now.mtu),
                 .path_mig_state = IBV_MIG_MIGRATED,
                 .qkey = now.qkey,
                 .rq_psn = now.rq_psn,
                 .sq_psn = now.sq_psn,
                 .dest_qp_num = rvt::Raw(now.destination_qpn),
                 .qp_access_flags = now.access,
                 .cap = qp.capacities,
                 .ah_attr = qp.path,
                 .sq_draining = now.draining,
                 .max_rd_atomic = now.max_rd_atomic,
                 .max_dest_rd_atomic = now.max_dest_rd_atomic,
                 .min_rnr_timer = now.min_rnr_timer,
                 .port_num = kPort,
                 .timeout = now.timeout,
                 .retry_cnt = now.retry_count,
                 .rnr_retry = now.rnr_retry};
  if (init) {
    *init = {handle->qp_context, handle->send_cq, handle->recv_cq, handle->srq,
             qp.capacities,      handle->qp_type, qp.signal_all};
  }
  return 0;
}

ibv_ah* CreateAh(ibv_pd* pd, ibv_ah_attr* path) {
  if (path->port_num != kPort)
    return Fail(Refuse(EINVAL, "ibv_create_ah: there is no port %u", path->port_num));
  if (!path->is_global) {
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      Warn(
          "as on any RoCE device, an address handle needs a GID (most programs take -g 0 or -x 0)");
    }
    return Fail(EINVAL);
  }
  Device* device = Device::Get();
  auto ah = std::make_unique<Ah>(pd);
  if (!device || Resolve(pd->context, device->addressing(), *path, ah->carrier) != 0)
    return nullptr;
  return TakeOne(Context::Of(pd->context).ahs, kMaxAhs, "max_ah") ? ah.release() : nullptr;
}

int DestroyAh(ibv_ah* ah) {
  --Context::Of(ah->context).ahs;
  delete static_cast<Ah*>(ah);
  return 0;
}

}  // namespace

void AddQpStateVerbs(abi::Operations& operations) {
  operations.modify_qp = Entry<ModifyQp>;
  operations.query_qp = Entry<QueryQp>;
  operations.create_ah = Entry<CreateAh>;
  operations.destroy_ah = Entry<DestroyAh>;
}

}  // namespace softrvt::provider::verbs
