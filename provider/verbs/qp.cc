// Creating and destroying QPs.
#include "provider/verbs/failable.h"
#include "provider/verbs/post.h"
#include "provider/verbs/xrc.h"

namespace softrvt::provider::verbs {
namespace {

int CheckCapacities(const ibv_qp_cap& wanted) {
  const struct {
    const char* name;
    uint64_t value, limit;
  } capacities[] = {{"max_send_wr", wanted.max_send_wr, adapter.max_qp_wr},
                    {"max_recv_wr", wanted.max_recv_wr, adapter.max_qp_wr},
                    {"max_send_sge", wanted.max_send_sge, adapter.max_sge},
                    {"max_recv_sge", wanted.max_recv_sge, adapter.max_sge},
                    {"max_inline_data", wanted.max_inline_data, adapter.max_inline_data}};
  for (const auto& [name, value, limit] : capacities) {
    if (value > limit)
      return Refuse(EINVAL, "ibv_create_qp: %s is %lu; the limit is %lu", name, value, limit);
  }
  return 0;
}

bool IsXrc(ibv_qp_type type) { return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV; }

// As Linux does, this ignores the queues and capacities that an XRC QP has no use for.
void DropUnusedQueues(ibv_qp_init_attr& init) {
  if (init.srq || IsXrc(init.qp_type)) init.cap.max_recv_wr = init.cap.max_recv_sge = 0;
  if (!IsXrc(init.qp_type)) return;
  init.recv_cq = nullptr;
  init.srq = nullptr;
  if (init.qp_type == IBV_QPT_XRC_SEND) return;
  init.send_cq = nullptr;
  init.cap = {};
}

int CheckQueues(const ibv_context* context, const ibv_qp_init_attr& init) {
  if ((!init.send_cq && init.qp_type != IBV_QPT_XRC_RECV) ||
      (!init.recv_cq && !IsXrc(init.qp_type))) {
    return Refuse(EINVAL, "ibv_create_qp: a CQ is missing");
  }
  const auto is_foreign = [&](const auto* queue) { return queue && queue->context != context; };
  if (is_foreign(init.send_cq) || is_foreign(init.recv_cq) || is_foreign(init.srq)) {
    return Refuse(EINVAL, "ibv_create_qp: the PD, CQs and SRQ belong to different contexts");
  }
  for (ibv_cq* cq : {init.send_cq, init.recv_cq}) {
    if (cq && Cq::Of(cq).device->inherited()) return RefuseInherited();
  }
  const auto* srq = static_cast<Srq*>(init.srq);
  if (srq && srq->xrcd) return Refuse(EINVAL, "ibv_create_qp: an XRC SRQ serves only XRC QPs");
  return srq && srq->device->inherited() ? RefuseInherited() : 0;
}

void CountUse(const ibv_qp& qp, int change) {
  if (qp.send_cq) Cq::Of(qp.send_cq).qps += change;
  if (qp.recv_cq) Cq::Of(qp.recv_cq).qps += change;
  if (qp.srq) static_cast<Srq*>(qp.srq)->qps += change;
}

int AddToEngine(Qp& qp) {
  ibv_qp& base = qp.qp_base;
  rvt::QpInit init = {
      .type = base.qp_type == IBV_QPT_RC   ? rvt::QpType::kRc
              : base.qp_type == IBV_QPT_UC ? rvt::QpType::kUc
              : base.qp_type == IBV_QPT_UD ? rvt::QpType::kUd
                                           : rvt::QpType::kXrc,
      .pd = qp.domain ? qp.domain->id() : rvt::Pd{},
      .xrcd = qp.xrcd ? qp.xrcd->id : rvt::Xrcd{},
      .send_cq = base.send_cq ? Cq::Of(base.send_cq).queue : nullptr,
      .receive_cq = base.recv_cq ? Cq::Of(base.recv_cq).queue : nullptr,
      .srq = base.srq ? static_cast<Srq*>(base.srq)->queue : nullptr,
      .max_send_wr = qp.capacities.max_send_wr,
      .max_receive_wr = qp.capacities.max_recv_wr,
      .max_send_sge = qp.capacities.max_send_sge,
      .max_receive_sge = qp.capacities.max_recv_sge,
      .max_inline_bytes = qp.capacities.max_inline_data,
      .rd_atomic_limit = static_cast<uint8_t>(adapter.max_qp_init_rd_atom),
      .dest_rd_atomic_limit = static_cast<uint8_t>(adapter.max_qp_rd_atom),
      .signal_all = qp.signal_all,
      .infiniband = adapter.infiniband(),
      .owner = static_cast<EventTarget*>(&qp),
  };
  GuardedMemory::InstallGuard();  // for inline data, which needs no MR
  if (const int error = qp.xrcd ? qp.xrcd->sharing->Allocate(init.xrcd, init.qpn)
                                : qp.device->AllocateQpn(init.qpn)) {
    return Refuse(error, "ibv_create_qp: cannot open a port: %s", strerror(error));
  }
  if (!qp.xrcd) {
    qp.queue = qp.device->engine().CreateQp(init);
  } else if ((qp.target = qp.xrcd->sharing->Create(init))) {
    qp.target->AddHandle(qp);
    qp.queue = qp.target->queue();
    ++qp.xrcd->users;
  }
  base.handle = base.qp_num = rvt::Raw(init.qpn);
  qp.async_events.Open(Context::Of(base.context).async_events, &base);
  if (qp.queue) CountUse(base, 1);
  return qp.queue ? 0 : ENOMEM;
}

// Writes the capacities that it grants back to `wanted`. An XRC_RECV QP has `xrcd` in place of
// `pd`.
ibv_qp* MakeQp(ibv_pd* pd, ibv_xrcd* xrcd, ibv_qp_init_attr& wanted,
               std::optional<uint64_t> send_operations) {
  ibv_qp_init_attr init = wanted;
  if (init.qp_type != IBV_QPT_RC && init.qp_type != IBV_QPT_UC && init.qp_type != IBV_QPT_UD &&
      !IsXrc(init.qp_type)) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_create_qp: only RC, UC, UD and XRC are supported"));
  }
  if (IsXrc(init.qp_type) && !adapter.has_xrc()) return Fail(RefuseAsAbsent("XRC"));
  if (init.qp_type == IBV_QPT_XRC_RECV && !xrcd) {
    return Fail(Refuse(EINVAL, "ibv_create_qp: an XRC_RECV QP needs an XRC domain"));
  }
  if (init.qp_type == IBV_QPT_UC && !adapter.uc) return Fail(RefuseAsAbsent("UC QPs"));
  if (send_operations && !adapter.extended_qp) return Fail(RefuseAsAbsent("ibv_wr_* calls"));
  if (const uint64_t missing = send_operations.value_or(0) & ~SendOperationsOf(init.qp_type)) {
    return Fail(
        Refuse(EOPNOTSUPP, "ibv_create_qp_ex: this transport lacks send_ops_flags 0x%lx", missing));
  }
  ibv_qp_cap& granted = init.cap;
  granted.max_send_sge = std::max(granted.max_send_sge, 1U);
  granted.max_recv_sge = std::max(granted.max_recv_sge, 1U);
  DropUnusedQueues(init);
  ibv_context* context = xrcd ? xrcd->context : pd->context;
  if (CheckCapacities(granted) != 0 || CheckQueues(context, init) != 0) return nullptr;

  auto qp = std::make_unique<Qp>();
  if (pd) qp->domain.emplace(pd);
  qp->xrcd = static_cast<Xrcd*>(xrcd);
  qp->qp_base = {.context = context,
                 .qp_context = init.qp_context,
                 .pd = pd,
                 .send_cq = init.send_cq,
                 .recv_cq = init.recv_cq,
                 .srq = init.srq,
                 .state = IBV_QPS_RESET,
                 .qp_type = init.qp_type,
                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                 .cond = PTHREAD_COND_INITIALIZER};
  qp->capacities = granted;
  qp->operations = SendOperationsOf(init.qp_type);
  qp->signal_all = init.sq_sig_all;
  if (send_operations) AddWorkRequestCalls(*qp);
  Qp* created = Create(context, Kind::kQp, std::move(qp), AddToEngine);
  if (!created) return nullptr;
  wanted.cap = granted;
  return &created->qp_base;
}

ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* init) {
  return MakeQp(pd, nullptr, *init, std::nullopt);
}

ibv_qp* CreateExtendedQp(ibv_context* context, ibv_qp_init_attr_ex* init) {
  constexpr uint32_t kKnown = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                              IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  const uint32_t mask = init->comp_mask;
  if ((mask & ~kKnown) || ((mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && init->create_flags)) {
    return Fail(
        Refuse(EOPNOTSUPP, "ibv_create_qp_ex: TSO, RSS and create_flags are not supported"));
  }
  const bool in_xrcd = init->qp_type == IBV_QPT_XRC_RECV && (mask & IBV_QP_INIT_ATTR_XRCD);
  if (in_xrcd) {
    if (CheckXrcd("ibv_create_qp_ex", context, init->xrcd) != 0) return nullptr;
  } else if (!(mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context) {
    return Fail(
        Refuse(EINVAL, "ibv_create_qp_ex: needs a PD of this context, or for XRC_RECV a domain"));
  }
  ibv_qp_init_attr basic = {init->qp_context, init->send_cq, init->recv_cq,   init->srq,
                            init->cap,        init->qp_type, init->sq_sig_all};
  const bool extended = mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  ibv_qp* qp = MakeQp(in_xrcd ? nullptr : init->pd, in_xrcd ? init->xrcd : nullptr, basic,
                      extended ? std::optional(init->send_ops_flags) : std::nullopt);
  init->cap = basic.cap;
  return qp;
}

bool IsInAGroup(Qp& qp) {
  if (qp.qp_base.qp_type != IBV_QPT_UD || qp.device->inherited()) return false;
  const Device::Lock lock(*qp.device);
  return qp.device->multicast().IsAttached(qp.qpn());
}

int DestroyQp(ibv_qp* handle) {
  Qp& qp = Qp::Of(handle);
  if (IsInAGroup(qp)) return Refuse(EBUSY, "ibv_destroy_qp: it is attached to a multicast group");
  qp.async_events.Settle(*qp.device, handle->mutex, handle->cond, handle->events_completed,
                         "ibv_destroy_qp waits for ibv_ack_async_event");
  return Destroy(handle->context, Kind::kQp, &qp);
}

}  // namespace

int Qp::Retire() {
  Context::Of(qp_base.context).responder_resources -= responder_resources;
  if (xrcd) {
    xrcd->sharing->Release(*target, *this);
    --xrcd->users;
  } else {
    device->multicast().DetachFromAll(qpn());
    device->engine().DestroyQp(*queue);
    device->FreeQpn(qpn());
  }
  CountUse(qp_base, -1);
  async_events.WithdrawUnread();
  return 0;
}

void AddQpVerbs(abi::Operations& operations) {
  operations.create_qp = Failable<"ibv_create_qp", CreateQp>;
  operations.create_qp_ex = Failable<"ibv_create_qp", CreateExtendedQp>;
  operations.destroy_qp = Failable<"ibv_destroy_qp", DestroyQp>;
}

}  // namespace softrvt::provider::verbs
