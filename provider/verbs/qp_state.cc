// Modifying and querying QPs.
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "provider/verbs/failable.h"
#include "provider/verbs/objects.h"
#include "provider/verbs/path.h"
#include "provider/verbs/transitions.h"
#include "provider/verbs/xrc.h"

namespace softrvt::provider::verbs {
namespace {

constexpr rvt::Access kQpRights =
    rvt::kLocalWrite | rvt::kRemoteWrite | rvt::kRemoteRead | rvt::kRemoteAtomic | rvt::kBindWindow;

bool MayUseRawNetwork() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_NET_RAW));
}

// The attributes that the engine does not see. It checks the ranges of the others.
int CheckAttributes(const ibv_qp_attr& given, int mask) {
  const struct {
    int bit;
    const char* name;
    uint32_t value, low, high;
  } ranges[] = {
      {IBV_QP_PKEY_INDEX, "pkey_index", given.pkey_index, 0, 0},
      {IBV_QP_PORT, "port_num", given.port_num, kPort, kPort},
      {IBV_QP_PATH_MTU, "path_mtu", given.path_mtu, IBV_MTU_256, IBV_MTU_4096},
      {IBV_QP_PATH_MIG_STATE, "path_mig_state", given.path_mig_state, IBV_MIG_MIGRATED,
       IBV_MIG_ARMED},
  };
  for (const auto& [bit, name, value, low, high] : ranges) {
    if ((mask & bit) && (value < low || value > high)) {
      return Refuse(EINVAL, "ibv_modify_qp: %s is %u, outside %u..%u", name, value, low, high);
    }
  }
  constexpr uint32_t kControlledQkey = 1U << 31;
  if ((mask & IBV_QP_QKEY) && (given.qkey & kControlledQkey) && !MayUseRawNetwork()) {
    return Refuse(EPERM, "ibv_modify_qp: a qkey with its top bit set needs CAP_NET_RAW");
  }
  return 0;
}

void Apply(const ibv_qp_attr& given, int mask, rvt::QpAttributes& next) {
  if (mask & IBV_QP_STATE) next.state = ToEngine(given.qp_state);
  if (mask & IBV_QP_ACCESS_FLAGS) next.access = given.qp_access_flags & kQpRights;
  if (mask & IBV_QP_QKEY) next.qkey = given.qkey;
  if (mask & IBV_QP_PATH_MTU) next.mtu = MtuBytes(given.path_mtu);
  if (mask & IBV_QP_DEST_QPN) next.destination_qpn = rvt::Qpn{given.dest_qp_num};
  if (mask & IBV_QP_RQ_PSN) next.rq_psn = given.rq_psn;
  if (mask & IBV_QP_SQ_PSN) next.sq_psn = given.sq_psn;
  if (mask & IBV_QP_TIMEOUT) next.timeout = given.timeout;
  if (mask & IBV_QP_RETRY_CNT) next.retry_count = given.retry_cnt;
  if (mask & IBV_QP_RNR_RETRY) next.rnr_retry = given.rnr_retry;
  if (mask & IBV_QP_MIN_RNR_TIMER) next.min_rnr_timer = given.min_rnr_timer;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) next.max_rd_atomic = given.max_rd_atomic;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) next.max_dest_rd_atomic = given.max_dest_rd_atomic;
  next.notify_drained = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && given.en_sqd_async_notify;
}

// The connection would only run out of retries, with no hint of the cause.
void WarnIfOnAnotherHost(Device& device, const rvt::Endpoint& peer) {
  const std::optional<topology::Place> place = topology::PlaceOf(device.addressing().own());
  if (adapter.infiniband() || !place || place->host == 0 || device.link().IsOpen(peer)) return;
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  Warn("a path without a GID stays on its own --host (most programs take -g 0 or -x 0)");
}

using Settings = xrc::Settings;

bool IsAtHomeElsewhere(const Qp& qp) { return qp.target && !qp.target->is_home(); }

// These three need the lock.
Settings SettingsOf(Qp& qp) {
  if (!qp.target) return {qp.device->engine().QueryQp(*qp.queue), qp.path};
  qp.xrcd->sharing->CatchUp();
  return qp.target->settings();
}

// Turns the QP's present settings into those that the program asks for.
int Revise(Qp& qp, const ibv_qp_attr& given, int mask, Settings& settings) {
  Device& device = *qp.device;
  rvt::QpAttributes& next = settings.attributes;
  const auto from = ToVerbs(next.state);
  const ibv_qp_state to = mask & IBV_QP_STATE ? given.qp_state : from;
  if ((mask & IBV_QP_CUR_STATE) && given.cur_qp_state != from) {
    return Refuse(EINVAL, "ibv_modify_qp: cur_qp_state is wrong; the QP is in %s",
                  Name(next.state));
  }
  if (const int error = CheckTransition(qp.qp_base.qp_type, from, to, mask)) return error;
  if (const int error = CheckAttributes(given, mask)) return error;
  const uint64_t others =
      Context::Of(qp.qp_base.context).responder_resources - qp.responder_resources;
  Apply(given, mask, next);
  if (others + next.max_dest_rd_atomic > adapter.max_res_rd_atom) {
    return Refuse(ENOMEM, "ibv_modify_qp: other QPs hold %lu of max_res_rd_atom (%lu)", others,
                  adapter.max_res_rd_atom);
  }

  if (qp.qp_base.qp_type == IBV_QPT_UD) next.mtu = device.port_mtu();
  if ((mask & IBV_QP_PATH_MTU) && next.mtu > device.max_mtu()) {
    return Refuse(EINVAL, "ibv_modify_qp: the link carries no path_mtu above %u", device.max_mtu());
  }
  if (mask & IBV_QP_AV) {
    Path path;
    if (const int error = Resolve(qp.qp_base.context, device, given.ah_attr, path)) return error;
    if (path.gid.is_multicast()) return Refuse(EINVAL, "ibv_modify_qp: only UD has multicast");
    next.route = device.RouteOf(path, qp.qpn(), next.destination_qpn);
    if (!given.ah_attr.is_global) WarnIfOnAnotherHost(device, next.route.destination);
    if (!device.AcceptsPeer(qp.qpn(), next)) return errno = EHOSTUNREACH;
    settings.path = given.ah_attr;
  }
  if (to == IBV_QPS_RESET) settings.path = {};
  return 0;
}

void CountResponderResources(Qp& qp, const rvt::QpAttributes& now) {
  uint64_t& resources = Context::Of(qp.qp_base.context).responder_resources;
  resources -= qp.responder_resources;
  qp.responder_resources = now.state == rvt::QpState::kReset ? 0 : now.max_dest_rd_atomic;
  resources += qp.responder_resources;
}

int ModifyHere(Qp& qp, const ibv_qp_attr& given, int mask) {
  rvt::Engine& engine = qp.device->engine();
  const Device::Lock lock(*qp.device);
  Settings settings = SettingsOf(qp);
  if (const int error = Revise(qp, given, mask, settings)) return error;
  if (const int error = qp.target ? qp.target->Modify(settings)
                                  : ErrnoOf(engine.ModifyQp(*qp.queue, settings.attributes))) {
    return error;
  }
  qp.path = settings.path;
  CountResponderResources(qp, settings.attributes);
  engine.PurgeCompletions(*qp.queue);
  qp.device->Send();
  return 0;
}

int ModifyElsewhere(Qp& qp, const ibv_qp_attr& given, int mask) {
  xrc::Sharing& sharing = *qp.xrcd->sharing;
  Settings settings;
  if (const int error = sharing.Query(*qp.target, settings)) return error;
  {
    const Device::Lock lock(*qp.device);
    if (const int error = Revise(qp, given, mask, settings)) return error;
  }
  if (const int error = sharing.Modify(*qp.target, settings)) return error;
  const Device::Lock lock(*qp.device);
  CountResponderResources(qp, settings.attributes);
  return 0;
}

int ModifyQp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  Qp& qp = Qp::Of(handle);
  if (const int error = CheckUsable(*qp.device)) return error;
  mask &= ~IgnoredAttributes(handle->qp_type);
  const int error = (IsAtHomeElsewhere(qp) ? ModifyElsewhere : ModifyHere)(qp, *attributes, mask);
  return error ? errno = error : 0;
}

int QueryQp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* init) {
  Qp& qp = Qp::Of(handle);
  if (const int error = CheckUsable(*qp.device)) return error;
  Settings settings;
  if (!IsAtHomeElsewhere(qp)) {
    const Device::Lock lock(*qp.device);
    settings = SettingsOf(qp);
  } else if (const int error = qp.xrcd->sharing->Query(*qp.target, settings)) {
    return errno = error;
  }
  const rvt::QpAttributes& now = settings.attributes;
  const auto state = ToVerbs(now.state);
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
                 .ah_attr = settings.path,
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

}  // namespace

void AddQpStateVerbs(abi::Operations& operations) {
  operations.modify_qp = Failable<"ibv_modify_qp", ModifyQp>;
  operations.query_qp = Failable<"ibv_query_qp", QueryQp>;
}

}  // namespace softrvt::provider::verbs
