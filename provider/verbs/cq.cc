// Completion queues, plain and extended.
#include <algorithm>
#include <utility>

#include "provider/verbs/failable.h"
#include "provider/verbs/objects.h"
#include "rvt/wire/bytes.h"

namespace softrvt::provider::verbs {
namespace {

constexpr uint64_t kTimestamps =
    uint64_t{IBV_WC_EX_WITH_COMPLETION_TIMESTAMP} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
constexpr uint64_t kWcFields = IBV_WC_STANDARD_FLAGS | kTimestamps;

ibv_wc_opcode OpcodeOf(rvt::Operation operation) {
  using enum rvt::Operation;
  switch (operation) {
    case kSend:
    case kSendWithImmediate:
    case kSendWithInvalidate:
      return IBV_WC_SEND;
    case kWrite:
    case kWriteWithImmediate:
      return IBV_WC_RDMA_WRITE;
    case kRead:
      return IBV_WC_RDMA_READ;
    case kCompareSwap:
      return IBV_WC_COMP_SWAP;
    case kFetchAdd:
      return IBV_WC_FETCH_ADD;
    case kAtomicWrite:
      return IBV_WC_ATOMIC_WRITE;
    case kLocalInvalidate:
      return IBV_WC_LOCAL_INV;
    case kBindWindow:
      return IBV_WC_BIND_MW;
    case kReceive:
      break;
    case kReceiveWriteWithImmediate:
      return IBV_WC_RECV_RDMA_WITH_IMM;
  }
  return IBV_WC_RECV;
}

void Translate(const rvt::Completion& completion, const Addressing& addressing, ibv_wc& wc) {
  wc = {.wr_id = completion.wr_id,
        .status = ToVerbs(completion.status),
        .opcode = OpcodeOf(completion.operation),
        .byte_len = completion.length};
  wc.qp_num = rvt::Raw(completion.qpn);
  if (completion.immediate) {
    wc.wc_flags |= IBV_WC_WITH_IMM;
    wc.imm_data = htobe32(*completion.immediate);
  } else if (completion.invalidated) {
    wc.wc_flags |= IBV_WC_WITH_INV;
    wc.invalidated_rkey = rvt::Raw(*completion.invalidated);
  }
  if (!completion.source_qpn) return;
  wc.src_qp = rvt::Raw(*completion.source_qpn);
  if (completion.has_grh) wc.wc_flags |= IBV_WC_GRH;
  if (adapter.infiniband()) {
    rvt::IpAddress source = addressing.own();
    rvt::Store32(&source.bytes[12], completion.source_address);
    wc.slid = topology::LidOf(source);
  } else {
    // RoCE has no service level. Adapters put the IP version here, and UCX relies on it.
    constexpr uint8_t kRoceOverIpv6 = 1, kRoceOverIpv4 = 2;
    wc.sl = addressing.own().is_v4() ? kRoceOverIpv4 : kRoceOverIpv6;
  }
}

// Returns the number of completions, or a negated errno.
int Take(Cq& cq, std::span<rvt::Completion> completions) {
  if (cq.device->inherited()) return -RefuseInherited();
  const bool overrun = cq.overrun;
  const size_t count = cq.device->Poll(*cq.queue, completions);
  return count == 0 && overrun ? -EOVERFLOW : static_cast<int>(count);
}

int Poll(ibv_cq* handle, int wanted, ibv_wc* wcs) {
  if (wanted <= 0) return wanted == 0 ? 0 : -EINVAL;
  Cq& cq = Cq::Of(handle);
  union Uninitialised {  // so that an empty poll costs nothing here
    Uninitialised() {}
    std::array<rvt::Completion, 32> completions;
  } storage;
  auto& completions = storage.completions;
  int total = 0;
  while (total < wanted) {
    const size_t asked = std::min<size_t>(completions.size(), wanted - total);
    const int count = Take(cq, std::span(completions).first(asked));
    if (count < 0) return total > 0 ? total : count;
    for (int i = 0; i < count; ++i)
      Translate(completions[i], cq.device->addressing(), wcs[total++]);
    if (static_cast<size_t>(count) < asked) break;
  }
  return total;
}

int NextPoll(ibv_cq_ex* handle) {
  Cq& cq = *static_cast<Cq*>(handle);
  rvt::Completion completion;
  const int count = Take(cq, {&completion, 1});
  if (count <= 0) return count == 0 ? ENOENT : -count;
  Translate(completion, cq.device->addressing(), cq.current);
  cq.current_time = completion.time;
  cq.current_wall_clock.reset();
  cq.wr_id = cq.current.wr_id;
  cq.status = cq.current.status;
  return 0;
}

int StartPoll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  if (attributes && attributes->comp_mask) return EINVAL;
  std::unique_lock polling(static_cast<Cq*>(handle)->polling);
  const int error = NextPoll(handle);
  if (!error) polling.release();
  return error;
}

template <auto kField, typename Result>
Result Read(ibv_cq_ex* cq) {
  return static_cast<Cq*>(cq)->current.*kField;
}

uint64_t ReadTimestamp(ibv_cq_ex* cq) {
  return static_cast<Cq*>(cq)->current_time.time_since_epoch().count();
}

// The two clocks cannot be read at one instant. In this order the offset always comes out too
// small, so the largest so far is the best, and with it no timestamp ever goes backwards.
uint64_t ReadWallClock(ibv_cq_ex* handle) {
  Cq& cq = *static_cast<Cq*>(handle);
  if (!cq.current_wall_clock) {
    const rvt::Duration wall = std::chrono::system_clock::now().time_since_epoch();
    const Device::Lock lock(*cq.device);
    cq.wall_clock_offset =
        std::max(cq.wall_clock_offset, wall - cq.device->engine().now().time_since_epoch());
    cq.current_wall_clock = (cq.current_time + cq.wall_clock_offset).time_since_epoch().count();
  }
  return *cq.current_wall_clock;
}

void AddExtendedCalls(ibv_cq_ex& cq) {
  cq.start_poll = Failable<"ibv_poll_cq", StartPoll>;
  cq.next_poll = Entry<NextPoll>;
  cq.end_poll = [](ibv_cq_ex* polled) { static_cast<Cq*>(polled)->polling.unlock(); };
  cq.read_opcode = Read<&ibv_wc::opcode>;
  cq.read_vendor_err = Read<&ibv_wc::vendor_err>;
  cq.read_byte_len = Read<&ibv_wc::byte_len>;
  cq.read_imm_data = Read<&ibv_wc::imm_data>;
  cq.read_qp_num = Read<&ibv_wc::qp_num>;
  cq.read_src_qp = Read<&ibv_wc::src_qp>;
  cq.read_wc_flags = Read<&ibv_wc::wc_flags>;
  cq.read_slid = Read<&ibv_wc::slid>;
  cq.read_sl = Read<&ibv_wc::sl>;
  cq.read_dlid_path_bits = Read<&ibv_wc::dlid_path_bits>;
  cq.read_completion_ts = ReadTimestamp;
  cq.read_completion_wallclock_ns = ReadWallClock;
}

int CheckSize(int64_t entries) {
  if (entries >= 1 && std::cmp_less_equal(entries, adapter.max_cqe)) return 0;
  return Refuse(EINVAL, "a CQ holds 1 to max_cqe (%lu) entries, not %ld", adapter.max_cqe, entries);
}

Cq* MakeCq(ibv_context* context, int64_t entries, ibv_comp_channel* channel, int64_t vector) {
  if (CheckSize(entries) != 0) return nullptr;
  if (vector < 0 || vector >= context->num_comp_vectors) {
    return Fail(Refuse(EINVAL, "there is no completion vector %ld", vector));
  }
  if (channel && channel->context != context) {
    return Fail(Refuse(EINVAL, "the completion channel belongs to another context"));
  }
  const std::shared_ptr<EventQueue> events = channel ? EventQueue::Of(channel->fd) : nullptr;
  if (channel && !events) return Fail(Refuse(EBADF, "the completion channel has been closed"));

  return Create(context, Kind::kCq, std::make_unique<Cq>(), [&](Cq& cq) {
    if (const int error = events ? events->Reconnect() : 0) return error;
    rvt::Engine& engine = cq.device->engine();
    cq.queue = engine.CreateCq(entries, static_cast<EventTarget*>(&cq));
    if (!cq.queue) return ENOMEM;
    cq.cqe = static_cast<int>(entries);
    cq.handle = engine.IdOf(*cq.queue);
    cq.completion_events.Open(events, static_cast<ibv_cq_ex*>(&cq));
    cq.async_events.Open(Context::Of(context).async_events, static_cast<ibv_cq_ex*>(&cq));
    return 0;
  });
}

ibv_cq* CreateCq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
  return ibv_cq_ex_to_cq(MakeCq(context, entries, channel, vector));
}

ibv_cq_ex* CreateExtendedCq(ibv_context* context, ibv_cq_init_attr_ex* init) {
  if (!adapter.extended_cq) return Fail(RefuseAsAbsent("ibv_create_cq_ex"));
  if ((init->wc_flags & kTimestamps) && !adapter.timestamps) return Fail(RefuseAsAbsent("clock"));
  const uint32_t flags = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? init->flags : 0;
  if ((init->wc_flags & ~kWcFields) ||
      (init->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
      (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED)) {
    return Fail(Refuse(EOPNOTSUPP,
                       "ibv_create_cq_ex: VLANs, flow tags, tag matching and "
                       "ignoring overruns are not supported"));
  }
  const bool in_domain = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
  const auto* domain = in_domain ? static_cast<Pd*>(init->parent_domain) : nullptr;
  if (in_domain && (!domain || !domain->inner || domain->context != context)) {
    return Fail(Refuse(EINVAL, "ibv_create_cq_ex: parent_domain is none of this context's"));
  }
  Cq* cq = MakeCq(context, init->cqe, init->channel, init->comp_vector);
  if (!cq) return nullptr;
  AddExtendedCalls(*cq);
  if (in_domain) cq->parent_domain.emplace(init->parent_domain);
  return cq;
}

int Arm(ibv_cq* handle, int solicited_only) {
  Cq& cq = Cq::Of(handle);
  if (const int error = CheckUsable(*cq.device)) return error;
  const Device::Lock lock(*cq.device);
  cq.device->engine().ArmCq(*cq.queue,
                            solicited_only ? rvt::Notify::kSolicited : rvt::Notify::kAny);
  cq.device->Send();
  cq.device->scheduler().HandOver();
  return 0;
}

void OnEventRead(ibv_cq* cq) { RefillAfterRead(*Cq::Of(cq).completion_events.queue()); }

int Resize(ibv_cq* handle, int entries) {
  Cq& cq = Cq::Of(handle);
  if (const int error = CheckUsable(*cq.device)) return error;
  if (const int error = CheckSize(entries)) return error;
  const Device::Lock lock(*cq.device);
  if (const int error = ErrnoOf(cq.device->engine().ResizeCq(*cq.queue, entries)))
    return errno = error;
  cq.cqe = entries;
  return 0;
}

int DestroyCq(ibv_cq* handle) {
  Cq& cq = Cq::Of(handle);
  if (cq.qps == 0) {
    cq.completion_events.Settle(*cq.device, cq.mutex, cq.cond, cq.comp_events_completed,
                                "ibv_destroy_cq waits for ibv_ack_cq_events");
    cq.async_events.Settle(*cq.device, cq.mutex, cq.cond, cq.async_events_completed,
                           "ibv_destroy_cq waits for ibv_ack_async_event");
  }
  return Destroy(cq.context, Kind::kCq, &cq);
}

}  // namespace

int Cq::Retire() {
  if (const int error = ErrnoOf(device->engine().DestroyCq(*queue))) return error;
  completion_events.WithdrawUnread();
  async_events.WithdrawUnread();
  return 0;
}

void Cq::OnAsyncEvent(rvt::AsyncEvent event) {
  overrun = true;
  async_events.Push(ToVerbs(event));
}

void AddCqVerbs(abi::Operations& operations) {
  operations.create_cq = Failable<"ibv_create_cq", CreateCq>;
  operations.create_cq_ex = Failable<"ibv_create_cq", CreateExtendedCq>;
  operations.poll_cq = Failable<"ibv_poll_cq", Poll, -ENOMEM>;
  operations.req_notify_cq = Failable<"ibv_req_notify_cq", Arm>;
  operations.cq_event = Entry<OnEventRead>;
  operations.resize_cq = Failable<"ibv_resize_cq", Resize>;
  operations.destroy_cq = Failable<"ibv_destroy_cq", DestroyCq>;
}

}  // namespace softrvt::provider::verbs
