// Shared receive queues.
#include "provider/verbs/failable.h"
#include "provider/verbs/post.h"

namespace softrvt::provider::verbs {
namespace {

int CheckSize(uint32_t max_wr) {
  if (max_wr >= 1 && max_wr <= adapter.max_srq_wr) return 0;
  return Refuse(EINVAL, "an SRQ holds 1 to max_srq_wr (%lu) requests, not %u", adapter.max_srq_wr,
                max_wr);
}

ibv_srq* CreateSrq(ibv_pd* pd, ibv_srq_init_attr* init) {
  if (adapter.max_srq == 0) return Fail(RefuseAsAbsent("SRQs"));
  ibv_srq_attr& sizes = init->attr;
  if (CheckSize(sizes.max_wr) != 0) return nullptr;
  if (std::max(sizes.max_sge, 1U) > adapter.max_srq_sge) {
    return Fail(
        Refuse(EINVAL, "%u SGEs exceed max_srq_sge (%lu)", sizes.max_sge, adapter.max_srq_sge));
  }
  return Create(pd->context, Kind::kSrq, std::make_unique<Srq>(pd), [&](Srq& srq) {
    srq.max_wr = sizes.max_wr;
    srq.max_sge = sizes.max_sge = std::max(sizes.max_sge, 1U);
    srq.queue = srq.device->engine().CreateSrq(
        {srq.domain.id(), srq.max_wr, srq.max_sge, static_cast<EventTarget*>(&srq)});
    srq.async_events.Open(Context::Of(pd->context).async_events, static_cast<ibv_srq*>(&srq));
    return srq.queue ? 0 : ENOMEM;
  });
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
  async_events.WithdrawUnread();
  return 0;
}

void AddSrqVerbs(abi::Operations& operations) {
  operations.create_srq = Failable<"ibv_create_srq", CreateSrq>;
  operations.modify_srq = Failable<"ibv_modify_srq", ModifySrq>;
  operations.query_srq = Failable<"ibv_query_srq", QuerySrq>;
  operations.destroy_srq = Failable<"ibv_destroy_srq", DestroySrq>;
  operations.post_srq_recv = Failable<"ibv_post_srq_recv", PostSrqReceives>;
}

}  // namespace softrvt::provider::verbs
