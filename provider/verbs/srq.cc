// Shared receive queues.
#include "provider/verbs/failable.h"
#include "provider/verbs/post.h"
#include "provider/verbs/xrc.h"

namespace softrvt::provider::verbs {
namespace {

int CheckSize(uint32_t max_wr) {
  if (max_wr >= 1 && max_wr <= adapter.max_srq_wr) return 0;
  return Refuse(EINVAL, "an SRQ holds 1 to max_srq_wr (%lu) requests, not %u", adapter.max_srq_wr,
                max_wr);
}

int AddToEngine(Srq& srq) {
  rvt::SrqInit init = {srq.domain.id(), srq.max_wr, srq.max_sge, static_cast<EventTarget*>(&srq)};
  if (srq.xrcd) {
    rvt::Qpn number{};
    if (const int error = srq.xrcd->sharing->Allocate(srq.xrcd->id, number)) {
      return Refuse(error, "ibv_create_srq_ex: cannot open a port: %s", strerror(error));
    }
    init.xrcd = srq.xrcd->id;
    init.number = srq.number = rvt::Srqn{rvt::Raw(number)};
    init.cq = srq.cq->queue;
  }
  srq.queue = srq.device->engine().CreateSrq(init);
  if (!srq.queue) return ENOMEM;
  srq.async_events.Open(Context::Of(srq.context).async_events, static_cast<ibv_srq*>(&srq));
  if (srq.xrcd) {
    ++srq.xrcd->users;
    ++srq.cq->qps;
  }
  return 0;
}

// Writes the sizes that it grants back.
ibv_srq* MakeSrq(std::unique_ptr<Srq> srq, ibv_srq_attr& sizes) {
  if (adapter.max_srq == 0) return Fail(RefuseAsAbsent("SRQs"));
  if (CheckSize(sizes.max_wr) != 0) return nullptr;
  if (std::max(sizes.max_sge, 1U) > adapter.max_srq_sge) {
    return Fail(
        Refuse(EINVAL, "%u SGEs exceed max_srq_sge (%lu)", sizes.max_sge, adapter.max_srq_sge));
  }
  srq->max_wr = sizes.max_wr;
  srq->max_sge = sizes.max_sge = std::max(sizes.max_sge, 1U);
  ibv_context* context = srq->context;
  return Create(context, Kind::kSrq, std::move(srq), AddToEngine);
}

ibv_srq* CreateSrq(ibv_pd* pd, ibv_srq_init_attr* init) {
  return MakeSrq(std::make_unique<Srq>(pd), init->attr);
}

ibv_srq* CreateExtendedSrq(ibv_context* context, ibv_srq_init_attr_ex* init) {
  const uint32_t mask = init->comp_mask;
  const ibv_srq_type type = mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
  if (mask >= IBV_SRQ_INIT_ATTR_TM || (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_create_srq_ex: only basic and XRC SRQs are supported"));
  }
  if (!(mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd || init->pd->context != context) {
    return Fail(Refuse(EINVAL, "ibv_create_srq_ex: needs a PD of this context"));
  }
  auto srq = std::make_unique<Srq>(init->pd);
  srq->srq_context = init->srq_context;
  srq->pd = init->pd;
  if (type == IBV_SRQT_XRC) {
    if (!adapter.has_xrc()) return Fail(RefuseAsAbsent("XRC"));
    ibv_xrcd* xrcd = mask & IBV_SRQ_INIT_ATTR_XRCD ? init->xrcd : nullptr;
    if (CheckXrcd("ibv_create_srq_ex", context, xrcd) != 0) return nullptr;
    if (!(mask & IBV_SRQ_INIT_ATTR_CQ) || !init->cq || init->cq->context != context) {
      return Fail(Refuse(EINVAL, "ibv_create_srq_ex: an XRC SRQ needs a CQ of this context"));
    }
    srq->xrcd = static_cast<Xrcd*>(xrcd);
    srq->cq = &Cq::Of(init->cq);
    if (CheckUsable(*srq->cq->device) != 0) return nullptr;
  }
  return MakeSrq(std::move(srq), init->attr);
}

int GetSrqNumber(ibv_srq* handle, uint32_t* number) {
  const Srq& srq = *static_cast<Srq*>(handle);
  if (!srq.xrcd) return Refuse(EOPNOTSUPP, "ibv_get_srq_num: only an XRC SRQ has a number");
  *number = rvt::Raw(srq.number);
  return 0;
}

int ModifySrq(ibv_srq* handle, ibv_srq_attr* attributes, int mask) {
  Srq& srq = *static_cast<Srq*>(handle);
  if (const int error = CheckUsable(*srq.device)) return error;
  if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) return Refuse(EINVAL, "ibv_modify_srq: bad mask");
  if ((mask & IBV_SRQ_MAX_WR) && !adapter.srq_resize) {
    return Refuse(EINVAL, "ibv_modify_srq: under this --profile an SRQ cannot be resized");
  }
  const Device::Lock lock(*srq.device);
  rvt::Engine& engine = srq.device->engine();

  // Nothing changes unless both changes can be made.
  const uint32_t max_wr = mask & IBV_SRQ_MAX_WR ? attributes->max_wr : srq.max_wr;
  if (const int error = CheckSize(max_wr)) return error;
  if ((mask & IBV_SRQ_LIMIT) && attributes->srq_limit > max_wr) {
    return Refuse(EINVAL, "the SRQ's limit (%u) exceeds its size (%u)", attributes->srq_limit,
                  max_wr);
  }
  if (mask & IBV_SRQ_MAX_WR) {
    if (const int error = ErrnoOf(engine.ResizeSrq(*srq.queue, max_wr))) return errno = error;
    srq.max_wr = max_wr;
  }
  return mask & IBV_SRQ_LIMIT ? ErrnoOf(engine.ArmSrq(*srq.queue, attributes->srq_limit)) : 0;
}

int QuerySrq(ibv_srq* handle, ibv_srq_attr* attributes) {
  Srq& srq = *static_cast<Srq*>(handle);
  if (const int error = CheckUsable(*srq.device)) return error;
  const Device::Lock lock(*srq.device);
  *attributes = {srq.max_wr, srq.max_sge, srq.device->engine().LimitOf(*srq.queue)};
  return 0;
}

int DestroySrq(ibv_srq* handle) {
  Srq& srq = *static_cast<Srq*>(handle);
  if (srq.qps == 0) {
    srq.async_events.Settle(*srq.device, srq.mutex, srq.cond, srq.events_completed,
                            "ibv_destroy_srq waits for ibv_ack_async_event");
  }
  return Destroy(srq.context, Kind::kSrq, &srq);
}

int PostSrqReceives(ibv_srq* handle, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  Srq& srq = *static_cast<Srq*>(handle);
  return PostReceives(*srq.device, *srq.queue, srq.max_sge, wr, bad_wr);
}

}  // namespace

int Srq::Retire() {
  if (const int error = ErrnoOf(device->engine().DestroySrq(*queue))) return error;
  if (xrcd) {
    device->FreeQpn(rvt::Qpn{rvt::Raw(number)});
    --xrcd->users;
    --cq->qps;
  }
  async_events.WithdrawUnread();
  return 0;
}

void AddSrqVerbs(abi::Operations& operations) {
  operations.create_srq = Failable<"ibv_create_srq", CreateSrq>;
  operations.create_srq_ex = Failable<"ibv_create_srq", CreateExtendedSrq>;
  operations.get_srq_num = Entry<GetSrqNumber>;
  operations.modify_srq = Failable<"ibv_modify_srq", ModifySrq>;
  operations.query_srq = Failable<"ibv_query_srq", QuerySrq>;
  operations.destroy_srq = Failable<"ibv_destroy_srq", DestroySrq>;
  operations.post_srq_recv = Failable<"ibv_post_srq_recv", PostSrqReceives>;
}

}  // namespace softrvt::provider::verbs
