#include "check/live/layer.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "check/live/checker.h"
#include "provider/verbs/objects.h"
#include "provider/verbs/operations.h"

namespace softrvt::check {
namespace {

namespace verbs = provider::verbs;
using provider::abi::Operations;
using verbs::Entry;

std::atomic<const LayerState*> latest_state = nullptr;
Operations next;  // the provider's own

// The provider's own calls of extended QPs and CQs, which are the same in each.
std::atomic<decltype(ibv_cq_ex::start_poll)> next_start_poll;
std::atomic<decltype(ibv_cq_ex::next_poll)> next_next_poll;
std::atomic<decltype(ibv_qp_ex::wr_set_ud_addr)> next_set_ud_addr;
std::atomic<decltype(ibv_qp_ex::wr_bind_mw)> next_bind_mw;

const LayerState* State() {
  const LayerState* state = latest_state;
  return state != nullptr && !state->scheduler.inherited() ? state : nullptr;
}

template <typename Object>
constexpr const char* kNoun = nullptr;
template <>
constexpr const char* kNoun<ibv_pd> = "a PD";
template <>
constexpr const char* kNoun<ibv_mr> = "an MR";
template <>
constexpr const char* kNoun<ibv_mw> = "a memory window";
template <>
constexpr const char* kNoun<ibv_cq> = "a CQ";
template <>
constexpr const char* kNoun<ibv_cq_ex> = "a CQ";
template <>
constexpr const char* kNoun<ibv_srq> = "an SRQ";
template <>
constexpr const char* kNoun<ibv_qp> = "a QP";
template <>
constexpr const char* kNoun<ibv_ah> = "an address handle";
template <>
constexpr const char* kNoun<ibv_td> = "a thread domain";
template <>
constexpr const char* kNoun<ibv_dm> = "device memory";
template <>
constexpr const char* kNoun<ibv_xrcd> = "an XRC domain";

// Whether the objects that an argument names are alive. One that is not has been reported.
template <typename Argument>
bool IsSound(Ledger& ledger, Argument argument) {
  using Pointee = std::remove_pointer_t<Argument>;
  if constexpr (kNoun<Pointee> != nullptr || std::is_same_v<Pointee, ibv_comp_channel>) {
    return argument == nullptr || ledger.CheckAlive(argument);
  } else if constexpr (std::is_same_v<Pointee, ibv_cq_init_attr_ex>) {
    const bool in_domain = argument->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
    return IsSound(ledger, argument->channel) &&
           (!in_domain || IsSound(ledger, argument->parent_domain));
  } else if constexpr (std::is_same_v<Pointee, ibv_parent_domain_init_attr>) {
    return IsSound(ledger, argument->pd) && IsSound(ledger, argument->td);
  } else if constexpr (std::is_same_v<Pointee, ibv_srq_init_attr_ex>) {
    const uint32_t mask = argument->comp_mask;
    return (!(mask & IBV_SRQ_INIT_ATTR_PD) || IsSound(ledger, argument->pd)) &&
           (!(mask & IBV_SRQ_INIT_ATTR_XRCD) || IsSound(ledger, argument->xrcd)) &&
           (!(mask & IBV_SRQ_INIT_ATTR_CQ) || IsSound(ledger, argument->cq));
  } else if constexpr (std::is_same_v<Pointee, ibv_qp_open_attr>) {
    return !(argument->comp_mask & IBV_QP_OPEN_ATTR_XRCD) || IsSound(ledger, argument->xrcd);
  } else if constexpr (std::is_same_v<Pointee, ibv_mw_bind>) {
    return IsSound(ledger, argument->bind_info.mr);
  } else {
    return true;
  }
}

template <typename Init>
bool AreQueuesSound(Ledger& ledger, const Init& init) {
  return IsSound(ledger, init.send_cq) && IsSound(ledger, init.recv_cq) &&
         IsSound(ledger, init.srq);
}

bool AreSound(Ledger& ledger, auto*, auto... arguments) {
  return (IsSound(ledger, arguments) && ...);
}
bool AreSound(Ledger& ledger, ibv_pd*, ibv_qp_init_attr* init) {
  return AreQueuesSound(ledger, *init);
}
bool AreSound(Ledger& ledger, ibv_context*, ibv_qp_init_attr_ex* init) {
  return AreQueuesSound(ledger, *init) &&
         (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || IsSound(ledger, init->pd)) &&
         (!(init->comp_mask & IBV_QP_INIT_ATTR_XRCD) || IsSound(ledger, init->xrcd));
}
bool AreSound(Ledger& ledger, ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr**) {
  for (; wr != nullptr; wr = wr->next) {
    if (qp->qp_type == IBV_QPT_UD && !IsSound(ledger, wr->wr.ud.ah)) return false;
    if (wr->opcode != IBV_WR_BIND_MW) continue;
    if (!AreSound(ledger, qp, wr->bind_mw.mw, wr->bind_mw.bind_info.mr)) return false;
  }
  return true;
}

template <typename Request>
void NoteBadRequest(Request* first, Request** bad) {
  if (bad != nullptr) *bad = first;
}
void NoteBadRequest(auto...) {}

template <auto kSlot, typename... Arguments>
auto Next(Arguments... arguments) -> decltype((next.*kSlot)(arguments...)) {
  return (next.*kSlot)(arguments...);
}

// Runs `verb`, unless it names something that has been destroyed.
template <int kRefusal = EINVAL>
auto IfAlive(auto verb, auto* object, auto... arguments) -> decltype(verb(object, arguments...)) {
  const LayerState* state = State();
  if (state == nullptr) return verb(object, arguments...);
  const Ledger::Use use(state->ledger, object);
  if (use && AreSound(state->ledger, object, arguments...)) return verb(object, arguments...);
  NoteBadRequest(arguments...);
  errno = EINVAL;
  if constexpr (std::is_pointer_v<decltype(verb(object, arguments...))>) {
    return nullptr;
  } else {
    return kRefusal;
  }
}

// --- Completions

// Verbs defines only wr_id, status, qp_num and vendor_err in a completion that has failed.
void Poison(ibv_wc& wc) {
  if (wc.status == IBV_WC_SUCCESS) return;
  constexpr uint32_t kGarbage = 0xdeadbeef;
  constexpr uint8_t kNoOpcode = 0x5a;
  wc.opcode = static_cast<ibv_wc_opcode>(kNoOpcode | (~wc.opcode & IBV_WC_RECV));
  wc.byte_len = wc.imm_data = wc.src_qp = wc.wc_flags = kGarbage;
  wc.pkey_index = wc.slid = static_cast<uint16_t>(kGarbage);
  wc.sl = wc.dlid_path_bits = static_cast<uint8_t>(kGarbage);
}

bool Poisons() {
  const LayerState* state = State();
  return state != nullptr && state->poison;
}

int Poll(ibv_cq* cq, int wanted, ibv_wc* wcs) {
  if (const LayerState* state = State()) state->wakeups.BeforePoll(cq);
  const int count = next.poll_cq(cq, wanted, wcs);
  if (count > 0 && Poisons()) std::ranges::for_each(std::span(wcs, count), Poison);
  return count;
}

int NextPoll(ibv_cq_ex* cq) {
  const int error = next_next_poll.load()(cq);
  if (error == 0 && Poisons()) Poison(static_cast<verbs::Cq*>(cq)->current);
  return error;
}

int StartPoll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (const LayerState* state = State()) state->wakeups.BeforePoll(ibv_cq_ex_to_cq(cq));
  const int error = next_start_poll.load()(cq, attributes);
  if (error == 0 && Poisons()) Poison(static_cast<verbs::Cq*>(cq)->current);
  return error;
}

int Arm(ibv_cq* cq, int solicited_only) {
  const LayerState* state = State();
  return state != nullptr ? state->wakeups.Arm(cq, solicited_only, next.req_notify_cq)
                          : next.req_notify_cq(cq, solicited_only);
}

void OnCqEvent(ibv_cq* cq) {
  next.cq_event(cq);
  if (const LayerState* state = State()) {
    state->ledger.NoteEvent(cq);
    state->wakeups.OnEventRead(cq);
  }
}

void OnAsyncEvent(ibv_context* context, ibv_async_event* event) {
  next.async_event(context, event);
  if (const LayerState* state = State()) state->ledger.NoteEvent(event->element.qp);  // or the like
}

// --- Portability

std::string WhyNotPortable(ibv_qp* qp, const ibv_qp_attr& attributes, int mask) {
  // On InfiniBand, which needs no GID, a path has a LID.
  if ((mask & IBV_QP_AV) && !attributes.ah_attr.is_global && attributes.ah_attr.dlid == 0) {
    return "a path has no GID, and RoCE adapters refuse it unless is_global is set";
  }
  const uint32_t active = verbs::Qp::Of(qp).device->port_mtu();
  if ((mask & IBV_QP_PATH_MTU) && verbs::MtuBytes(attributes.path_mtu) > active) {
    return "path_mtu is " + std::to_string(verbs::MtuBytes(attributes.path_mtu)) +
           ", and an adapter's port would not carry more than its active_mtu of " +
           std::to_string(active);
  }
  return "";
}

int ModifyQp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  const int error = next.modify_qp(qp, attributes, mask);
  const LayerState* state = State();
  if (error != 0 || state == nullptr) return error;
  if (const std::string why = WhyNotPortable(qp, *attributes, mask); !why.empty()) {
    const provider::Scheduler::Lock lock(state->scheduler);
    state->reporter.Report(
        {.kind = Kind::kNotPortable, .message = why, .qpn = rvt::Qpn{qp->qp_num}},
        {{"connected", state->reporter.Here()}});
  }
  return 0;
}

// --- Births and deaths

template <auto kVerb, int kRefusal = EINVAL, typename... Arguments>
auto Checked(Arguments... arguments) -> decltype(kVerb(arguments...)) {
  return IfAlive<kRefusal>(kVerb, arguments...);
}

// These two return nothing. The provider refuses the batch if they give it no object.
void SetUdAddress(ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
  const LayerState* state = State();
  const bool sound = state == nullptr || IsSound(state->ledger, ah);
  next_set_ud_addr.load()(qp, sound ? ah : nullptr, qpn, qkey);
}

void BindMw(ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
  const LayerState* state = State();
  const bool sound = state == nullptr || AreSound(state->ledger, qp, mw, info->mr);
  next_bind_mw.load()(qp, sound ? mw : nullptr, rkey, info);
}

void WrapOwnCalls(auto*) {}

void WrapOwnCalls(ibv_cq_ex* cq) {
  next_start_poll =
      std::exchange(cq->start_poll, Checked<StartPoll, EINVAL, ibv_cq_ex*, ibv_poll_cq_attr*>);
  next_next_poll = std::exchange(cq->next_poll, NextPoll);
}

void WrapOwnCalls(ibv_qp* handle) {
  verbs::Qp& qp = verbs::Qp::Of(handle);
  if (!qp.batch) return;
  next_set_ud_addr = std::exchange(qp.wr_set_ud_addr, SetUdAddress);
  next_bind_mw = std::exchange(qp.wr_bind_mw, BindMw);
}

// What the program will find if it looks at an object that it has destroyed.
void Deface(auto*) {}

void Deface(ibv_mr* mr) { mr->lkey = mr->rkey = rvt::Raw(Spoil(rvt::Key{mr->handle})); }
void Deface(ibv_mw* mw) { mw->rkey = rvt::Raw(Spoil(rvt::Key{mw->rkey})); }

void Deface(ibv_dm* dm) {
  static constexpr auto kRefuse = [](ibv_dm* dead) {
    if (const LayerState* state = State()) state->ledger.CheckAlive(dead);
    return EINVAL;
  };
  dm->memcpy_to_dm = [](ibv_dm* dead, uint64_t, const void*, size_t) { return kRefuse(dead); };
  dm->memcpy_from_dm = [](void*, ibv_dm* dead, uint64_t, size_t) { return kRefuse(dead); };
}

void Deface(ibv_qp* handle) {
  ibv_qp_ex& qp = *reinterpret_cast<ibv_qp_ex*>(handle);
  const auto ignore = [](auto&... calls) { ((calls = [](auto...) {}), ...); };
  if (provider::abi::HasAtomicWrite()) ignore(qp.wr_atomic_write);
  ignore(qp.wr_abort, qp.wr_send, qp.wr_send_imm, qp.wr_send_inv, qp.wr_local_inv, qp.wr_bind_mw,
         qp.wr_rdma_read, qp.wr_rdma_write, qp.wr_rdma_write_imm, qp.wr_atomic_cmp_swp,
         qp.wr_atomic_fetch_add, qp.wr_set_ud_addr, qp.wr_set_xrc_srqn, qp.wr_set_sge,
         qp.wr_set_sge_list, qp.wr_set_inline_data, qp.wr_set_inline_data_list);
  qp.wr_start = [](ibv_qp_ex* dead) {
    if (const LayerState* state = State()) state->ledger.CheckAlive(dead);
  };
  qp.wr_complete = [](ibv_qp_ex*) { return EINVAL; };
}

const ibv_context* ContextOf(ibv_context* context) { return context; }
const ibv_context* ContextOf(ibv_pd* pd) { return pd->context; }
rvt::Qpn QpnOf(auto*) { return {}; }
rvt::Qpn QpnOf(ibv_qp* qp) { return rvt::Qpn{qp->qp_num}; }

template <auto kSlot, typename Parent, typename... Arguments>
auto Create(Parent* parent, Arguments... arguments)
    -> decltype((next.*kSlot)(parent, arguments...)) {
  auto* object = IfAlive(next.*kSlot, parent, arguments...);
  const LayerState* state = State();
  if (object == nullptr || state == nullptr) return object;
  state->ledger.Add(object, kNoun<std::remove_pointer_t<decltype(object)>>, ContextOf(parent),
                    QpnOf(object));
  WrapOwnCalls(object);
  if constexpr (std::is_same_v<decltype(object), ibv_cq*> ||
                std::is_same_v<decltype(object), ibv_cq_ex*>) {
    state->wakeups.Track(reinterpret_cast<ibv_cq*>(object));
  }
  return object;
}

template <auto kSlot, typename Object>
int Destroy(Object* object) {
  const LayerState* state = State();
  if (state == nullptr) return (next.*kSlot)(object);
  if (!state->ledger.BeginDestroy(object)) return errno = EINVAL;
  if constexpr (std::is_same_v<Object, ibv_cq>) state->wakeups.BeforeDestroy(object);
  const int error = (next.*kSlot)(object);
  if (state->ledger.IsKept(object)) Deface(object);
  state->ledger.EndDestroy(object);
  return error;
}

void CloseDevice(ibv_context* context) {
  if (const LayerState* state = State()) {
    if (!state->ledger.BeginClose(context)) return;
    state->wakeups.ForgetAllOf(context);
    const provider::Scheduler::Lock lock(state->scheduler);
    for (const auto& [ordinal, qp] : verbs::Context::Of(context).all(verbs::Kind::kQp)) {
      Deface(&static_cast<verbs::Qp*>(qp)->qp_base);
    }
  }
  next.free_context(context);
}

// Each of these deduces the verb's arguments from its slot.
template <auto kSlot, typename Result, typename... Arguments>
void WrapUse(Result (*&slot)(Arguments...)) {
  slot = Entry<Checked<Next<kSlot, Arguments...>, EINVAL, Arguments...>>;
}

template <auto kSlot, typename Result, typename Parent, typename... Arguments>
void WrapCreate(Result (*&slot)(Parent*, Arguments...)) {
  slot = Entry<Create<kSlot, Parent, Arguments...>>;
}

template <auto kSlot, typename Object>
void WrapDestroy(int (*&slot)(Object*)) {
  slot = Entry<Destroy<kSlot, Object>>;
}

template <auto... kSlots>
void WrapUses(Operations& all) {
  (WrapUse<kSlots>(all.*kSlots), ...);
}

template <auto kCreate, auto kDestroy>
void WrapLife(Operations& all) {
  WrapCreate<kCreate>(all.*kCreate);
  WrapDestroy<kDestroy>(all.*kDestroy);
}

void Wrap(Operations& all) {
  [[maybe_unused]] static const Operations& same_for_every_context = next = all;
  using O = Operations;
  WrapLife<&O::alloc_pd, &O::dealloc_pd>(all);
  WrapLife<&O::reg_mr, &O::dereg_mr>(all);
  WrapLife<&O::alloc_mw, &O::dealloc_mw>(all);
  WrapLife<&O::create_cq, &O::destroy_cq>(all);
  WrapLife<&O::create_srq, &O::destroy_srq>(all);
  WrapLife<&O::create_qp, &O::destroy_qp>(all);
  WrapLife<&O::create_ah, &O::destroy_ah>(all);
  WrapLife<&O::alloc_td, &O::dealloc_td>(all);
  WrapLife<&O::alloc_dm, &O::free_dm>(all);
  WrapLife<&O::open_xrcd, &O::close_xrcd>(all);
  WrapCreate<&O::create_srq_ex>(all.create_srq_ex);
  WrapCreate<&O::open_qp>(all.open_qp);
  WrapCreate<&O::alloc_parent_domain>(all.alloc_parent_domain);
  WrapCreate<&O::reg_mr_ex>(all.reg_mr_ex);
  WrapCreate<&O::reg_dm_mr>(all.reg_dm_mr);
  WrapCreate<&O::alloc_null_mr>(all.alloc_null_mr);
  WrapCreate<&O::create_cq_ex>(all.create_cq_ex);
  WrapCreate<&O::create_qp_ex>(all.create_qp_ex);
  WrapUses<&O::rereg_mr, &O::bind_mw, &O::resize_cq, &O::modify_srq, &O::query_srq,
           &O::post_srq_recv, &O::query_qp, &O::post_send, &O::post_recv, &O::advise_mr,
           &O::attach_mcast, &O::detach_mcast, &O::get_srq_num, &O::query_device_ex, &O::query_port,
           &O::query_rt_values>(all);
  all.poll_cq = Entry<Checked<Poll, -EINVAL, ibv_cq*, int, ibv_wc*>, -ENOMEM>;
  all.req_notify_cq = Entry<Checked<Arm, EINVAL, ibv_cq*, int>>;
  all.modify_qp = Entry<Checked<ModifyQp, EINVAL, ibv_qp*, ibv_qp_attr*, int>>;
  all.cq_event = Entry<OnCqEvent>;
  all.async_event = Entry<OnAsyncEvent>;
  all.free_context = Entry<CloseDevice>;
}

bool Keep(void* block, size_t size) {
  const LayerState* state = State();
  return state != nullptr && state->ledger.Keep(block, size);
}

bool KeepContext(ibv_context* context) {
  const LayerState* state = State();
  if (state != nullptr) state->ledger.KeepClosed(context);
  return state != nullptr;
}

}  // namespace

void SetLayerState(const LayerState& state) { latest_state = &state; }

const verbs::Layer kLayer = {Wrap, Keep, KeepContext};

}  // namespace softrvt::check
