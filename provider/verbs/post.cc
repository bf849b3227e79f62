// ibv_post_send and its kin.
#include "provider/verbs/post.h"

#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

// IBV_SEND_IP_CSUM asks for an offload that is not advertised.
constexpr unsigned kSendFlags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

struct OpcodeRule {
  rvt::Operation operation{};
  uint64_t flag = 0;  // 0 for an opcode that we do not have
  bool may_be_inline = false;
};

constexpr auto kOpcodeRules = [] {
  using enum rvt::Operation;
  std::array<OpcodeRule, IBV_WR_ATOMIC_WRITE + 1> rules;
  rules[IBV_WR_RDMA_WRITE] = {kWrite, IBV_QP_EX_WITH_RDMA_WRITE, true};
  rules[IBV_WR_RDMA_WRITE_WITH_IMM] = {kWriteWithImmediate, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
                                       true};
  rules[IBV_WR_SEND] = {kSend, IBV_QP_EX_WITH_SEND, true};
  rules[IBV_WR_SEND_WITH_IMM] = {kSendWithImmediate, IBV_QP_EX_WITH_SEND_WITH_IMM, true};
  rules[IBV_WR_SEND_WITH_INV] = {kSendWithInvalidate, IBV_QP_EX_WITH_SEND_WITH_INV, true};
  rules[IBV_WR_RDMA_READ] = {kRead, IBV_QP_EX_WITH_RDMA_READ};
  rules[IBV_WR_ATOMIC_CMP_AND_SWP] = {kCompareSwap, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP};
  rules[IBV_WR_ATOMIC_FETCH_AND_ADD] = {kFetchAdd, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
  rules[IBV_WR_ATOMIC_WRITE] = {kAtomicWrite, IBV_QP_EX_WITH_ATOMIC_WRITE};
  rules[IBV_WR_LOCAL_INV] = {kLocalInvalidate, IBV_QP_EX_WITH_LOCAL_INV};
  rules[IBV_WR_BIND_MW] = {kBindWindow, IBV_QP_EX_WITH_BIND_MW};
  return rules;
}();

bool IsInline(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) && kOpcodeRules[wr.opcode].may_be_inline;
}

bool HasData(const ibv_send_wr& wr) {
  return wr.opcode != IBV_WR_LOCAL_INV && wr.opcode != IBV_WR_BIND_MW;
}

rvt::WindowBinding BindingOf(const ibv_send_wr& wr) {
  const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
  return {.window = rvt::Key{wr.bind_mw.mw->handle},
          .new_key = rvt::Key{wr.bind_mw.rkey},
          .region = rvt::Key{info.mr ? info.mr->lkey : 0},
          .iova = info.addr,
          .length = info.length,
          .access = info.mw_access_flags};
}

// Fills in what depends on the opcode, but for a window's binding.
void SetOperands(const ibv_send_wr& wr, rvt::SendRequest& request) {
  request.immediate = be32toh(wr.imm_data);
  request.invalidate = rvt::Key{wr.invalidate_rkey};
  switch (wr.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      request.compare = wr.wr.atomic.compare_add;
      [[fallthrough]];
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      request.swap_or_add =
          wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? wr.wr.atomic.swap : wr.wr.atomic.compare_add;
      request.remote_address = wr.wr.atomic.remote_addr;
      request.rkey = rvt::Key{wr.wr.atomic.rkey};
      break;
    case IBV_WR_ATOMIC_WRITE:  // CheckSend has seen that its one SGE is eight bytes
      std::memcpy(&request.swap_or_add, reinterpret_cast<void*>(wr.sg_list->addr),
                  sizeof(uint64_t));
      request.sges = {};
      [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
    case IBV_WR_RDMA_READ:
      request.remote_address = wr.wr.rdma.remote_addr;
      request.rkey = rvt::Key{wr.wr.rdma.rkey};
      break;
    default:
      break;
  }
}

// A work request as the engine takes it, and what that points to.
struct Translation {
  Translation(const Qp& qp, const ibv_send_wr& wr);
  Translation(const Translation&) = delete;

  SgeBuffer sges;
  rvt::UdDestination destination;
  rvt::WindowBinding binding;
  rvt::SendRequest request;
};

Translation::Translation(const Qp& qp, const ibv_send_wr& wr)
    : request{.wr_id = wr.wr_id,
              .operation = kOpcodeRules[wr.opcode].operation,
              .signaled = (wr.send_flags & IBV_SEND_SIGNALED) != 0,
              .solicited = (wr.send_flags & IBV_SEND_SOLICITED) != 0,
              .fenced = (wr.send_flags & IBV_SEND_FENCE) != 0,
              .inline_data = IsInline(wr),
              .sges = sges.Fill(wr.sg_list, HasData(wr) ? wr.num_sge : 0)} {
  SetOperands(wr, request);
  if (qp.qp_base.qp_type == IBV_QPT_XRC_SEND)
    request.remote_srq = rvt::Srqn{wr.qp_type.xrc.remote_srqn};
  if (qp.qp_base.qp_type == IBV_QPT_UD) {
    const rvt::Qpn peer{wr.wr.ud.remote_qpn & 0xffffff};
    const Path& path = static_cast<const Ah*>(wr.wr.ud.ah)->path;
    destination = {qp.device->RouteOf(path, qp.qpn(), peer), peer, wr.wr.ud.remote_qkey,
                   path.global};
    destination.route.traffic_class = path.traffic_class;
    request.destination = &destination;
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    binding = BindingOf(wr);
    request.binding = &binding;
  }
}

int CheckData(const Qp& qp, const ibv_send_wr& wr) {
  // Inline data takes no SGE slots, so one piece is always allowed.
  uint32_t max_sge = std::max(qp.capacities.max_send_sge, 1U);
  if (wr.opcode == IBV_WR_RDMA_READ) max_sge = std::min<uint64_t>(max_sge, adapter.max_sge_rd);
  if (const int error = CheckSgeList(wr.sg_list, wr.num_sge, max_sge)) return error;
  uint64_t length = 0;
  for (const ibv_sge& sge : std::span(wr.sg_list, wr.num_sge)) length += sge.length;
  if (length > adapter.max_msg_sz) {
    return Refuse(EINVAL, "QP 0x%06x: %lu bytes exceed max_msg_sz (%lu)", qp.qp_base.qp_num, length,
                  adapter.max_msg_sz);
  }
  if (IsInline(wr) && length > qp.capacities.max_inline_data) {
    return Refuse(EINVAL, "QP 0x%06x: %lu bytes of inline data exceed max_inline_data (%u)",
                  qp.qp_base.qp_num, length, qp.capacities.max_inline_data);
  }
  if (wr.opcode == IBV_WR_ATOMIC_WRITE &&
      (wr.num_sge != 1 || !IsAccessible(wr.sg_list->addr, length, false) ||
       length != sizeof(uint64_t))) {
    return Refuse(EINVAL, "QP 0x%06x: an atomic write takes one SGE of 8 bytes", qp.qp_base.qp_num);
  }
  return 0;
}

// A request that is refused, or flushed anyway, does not count towards a `fail` rule.
[[gnu::cold]] rvt::WcStatus FateOf(const Qp& qp, const rvt::SendRequest& request) {
  const rvt::Engine& engine = qp.device->engine();
  if (engine.QueryQp(*qp.queue).state >= rvt::QpState::kSqe ||
      engine.FreeSendSlots(*qp.queue) == 0 ||
      engine.CheckSend(*qp.queue, request) != rvt::Status::kOk) {
    return rvt::WcStatus::kSuccess;
  }
  const ibv_qp_type type = qp.qp_base.qp_type;
  return Process::Get()->Find<Failures>()->OnSendRequest(
      *qp.device, type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND);
}

int PostSends(ibv_qp* handle, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Qp& qp = Qp::Of(handle);
  if (const int error = CheckUsable(*qp.device)) return EndPost(error, wr, bad_wr);
  int error = 0;
  {
    const Device::Lock lock(*qp.device);
    size_t posted = 0;
    for (; wr; wr = wr->next, ++posted) {
      error = CheckSend(qp, *wr);
      if (!error) error = Submit(qp, *wr);
      if (error) break;
    }
    qp.device->SendPosted(posted);
  }
  return EndPost(error, wr, bad_wr);
}

int PostQpReceives(ibv_qp* handle, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  Qp& qp = Qp::Of(handle);
  return PostReceives(*qp.device, *qp.queue, qp.capacities.max_recv_sge, wr, bad_wr);
}

// Only type 1 windows come this way; libibverbs has checked.
int BindMw(ibv_qp* handle, ibv_mw* mw, ibv_mw_bind* bind) {
  Qp& qp = Qp::Of(handle);
  if (const int error = CheckUsable(*qp.device)) return error;
  if (!(qp.operations & IBV_QP_EX_WITH_BIND_MW) ||
      (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)) {
    return Refuse(
        EINVAL, "ibv_bind_mw: needs an RC, UC or XRC_SEND QP, and the window cannot be zero-based");
  }
  ibv_send_wr wr = {.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  wr.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
  const Device::Lock lock(*qp.device);
  if (const int error = Submit(qp, wr)) return errno = error;
  qp.device->SendPosted(1);
  return 0;
}

}  // namespace

uint64_t SendOperationsOf(ibv_qp_type type) {
  constexpr uint64_t kUd = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t kUc = kUd | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                           IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  constexpr uint64_t kRc = kUc | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ |
                           IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  if (type == IBV_QPT_XRC_RECV) return 0;
  uint64_t all = type == IBV_QPT_UD ? kUd : type == IBV_QPT_UC ? kUc : kRc;
  if (type == IBV_QPT_RC && adapter.atomic_write && abi::HasAtomicWrite())
    all |= IBV_QP_EX_WITH_ATOMIC_WRITE;
  if (adapter.atomic_cap == topology::Atomics::kNone) {
    all &= ~(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
  }
  return all;
}

int CheckSend(const Qp& qp, const ibv_send_wr& wr) {
  const uint32_t qpn = qp.qp_base.qp_num;
  if (MemoryIsShort()) return RefuseForMemory();
  const auto opcode = static_cast<unsigned>(wr.opcode);
  if (opcode >= kOpcodeRules.size() || !(kOpcodeRules[opcode].flag & qp.operations)) {
    return Refuse(EINVAL, "QP 0x%06x: opcode %u is not one of this transport's, or this device's",
                  qpn, opcode);
  }
  if (wr.send_flags & ~kSendFlags) {
    return Refuse(EINVAL, "QP 0x%06x: unsupported send flags 0x%x", qpn,
                  wr.send_flags & ~kSendFlags);
  }
  if (qp.qp_base.qp_type == IBV_QPT_UD && !wr.wr.ud.ah) {
    return Refuse(EINVAL, "QP 0x%06x: a UD send needs an address handle", qpn);
  }
  if (wr.opcode == IBV_WR_BIND_MW && (!wr.bind_mw.mw || wr.bind_mw.mw->type != IBV_MW_TYPE_2)) {
    return Refuse(EINVAL, "QP 0x%06x: only a type 2 window is bound by a work request", qpn);
  }
  return HasData(wr) ? CheckData(qp, wr) : 0;
}

int CheckWithEngine(const Qp& qp, const ibv_send_wr& wr) {
  return ErrnoOf(qp.device->engine().CheckSend(*qp.queue, Translation(qp, wr).request));
}

int Submit(Qp& qp, const ibv_send_wr& wr) {
  Translation translation(qp, wr);
  if (Failures::MayStrike()) [[unlikely]] {
    translation.request.fail_with = FateOf(qp, translation.request);
  }
  if (const int error = ErrnoOf(qp.device->engine().PostSend(*qp.queue, translation.request)))
    return error;
  if (wr.opcode == IBV_WR_BIND_MW) {
    constexpr uint32_t kTag = 0xff;  // the only part of a key that a bind can choose
    wr.bind_mw.mw->rkey = (wr.bind_mw.mw->handle & ~kTag) | (wr.bind_mw.rkey & kTag);
  }
  return 0;
}

void AddPostVerbs(abi::Operations& operations) {
  operations.post_send = Failable<"ibv_post_send", PostSends>;
  operations.post_recv = Failable<"ibv_post_recv", PostQpReceives>;
  operations.bind_mw = Failable<"ibv_bind_mw", BindMw>;
}

}  // namespace softrvt::provider::verbs
