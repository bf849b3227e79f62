#include "conformance/target/engine_verbs.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace softrvt::conformance {
namespace {

using rvt::Operation;
using rvt::Raw;

constexpr rvt::Xrcd kDomains[] = {rvt::Xrcd{1}, rvt::Xrcd{2}};  // QPs are in the first

struct OperationCodes {
  Operation operation;
  int request;
  ibv_wc_opcode completion;
};

constexpr OperationCodes kOperations[] = {
    {Operation::kSend, IBV_WR_SEND, IBV_WC_SEND},
    {Operation::kSendWithImmediate, IBV_WR_SEND_WITH_IMM, IBV_WC_SEND},
    {Operation::kSendWithInvalidate, IBV_WR_SEND_WITH_INV, IBV_WC_SEND},
    {Operation::kWrite, IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE},
    {Operation::kWriteWithImmediate, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE},
    {Operation::kRead, IBV_WR_RDMA_READ, IBV_WC_RDMA_READ},
    {Operation::kCompareSwap, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP},
    {Operation::kFetchAdd, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD},
    {Operation::kLocalInvalidate, IBV_WR_LOCAL_INV, IBV_WC_LOCAL_INV},
    {Operation::kBindWindow, IBV_WR_BIND_MW, IBV_WC_BIND_MW},
    {Operation::kReceive, -1, IBV_WC_RECV},
    {Operation::kReceiveWriteWithImmediate, -1, IBV_WC_RECV_RDMA_WITH_IMM},
};

Message ResultOf(rvt::Status status) {
  constexpr int kErrors[] = {0, EINVAL, ENOMEM, EBUSY};
  return Message::Result(kErrors[Raw(status)]);
}

rvt::Key KeyOf(uint64_t value) { return static_cast<rvt::Key>(value); }

std::vector<rvt::Sge> SgesOf(const Message& call) {
  std::vector<rvt::Sge> sges;
  for (size_t i = 0; i < call.List("len").size(); ++i) {
    sges.push_back({call.List("address").at(i), static_cast<uint32_t>(call.List("len")[i]),
                    KeyOf(call["lkey"])});
  }
  return sges;
}

}  // namespace

Message EngineVerbs::Serve(const Message& call) {
  const std::string& name = call.name();
  if (auto result = memory_.Serve(call)) return *result;
  if (call.Has("qpn")) return ServeQp(qps_.at(call["qpn"]), call);
  if (call.Has("srqn")) return ServeXrcSrq(call);
  if (name == "xrc-srq") return CreateXrcSrq(call);
  if (name == "register") return Register(call);
  if (name == "deregister") return Deregister(KeyOf(call["lkey"]));
  if (name == "create") return Create(call);
  if (name == "window") {
    const rvt::Key key = engine_.AllocateWindow(rvt::Pd{}, rvt::WindowType::k2);
    return Message::Result(0, {{"rkey", Raw(key)}});
  }
  if (name == "notified") return Message::Result(0, {{"count", std::exchange(notifications_, 0)}});
  if (name == "event") {
    if (events_.empty()) return Message::Result(EAGAIN);
    const rvt::AsyncEvent event = events_.front();
    events_.pop_front();
    return Message::Result(0, {{"type", Raw(event)}});
  }
  if (name != "usage") throw TargetError("an unknown call: " + name);
  const rvt::Usage usage = engine_.usage();
  return Message::Result(0, {{"references", usage.mr_references},
                             {"entries", usage.tid_entries},
                             {"flows", usage.tid_flows},
                             {"waiting", usage.waiting_qps},
                             {"strays", strays_},
                             {"budget", usage.budget_bytes}});
}

Message EngineVerbs::Register(const Message& call) {
  const auto address = reinterpret_cast<uintptr_t>(memory_.Allocate(call["len"]));
  const rvt::Key key = engine_.RegisterMemory({.pd = static_cast<rvt::Pd>(call["pd"]),
                                               .address = address,
                                               .length = call["len"],
                                               .iova = address,
                                               .access = static_cast<rvt::Access>(call["access"])});
  keys_.push_back(key);
  return Message::Result(0, {{"address", address}, {"lkey", Raw(key)}, {"rkey", Raw(key)}});
}

Message EngineVerbs::Deregister(rvt::Key key) {
  const rvt::Status status = engine_.DeregisterMemory(key);
  if (status == rvt::Status::kOk) std::ranges::replace(keys_, key, rvt::Key{});
  return ResultOf(status);
}

Message EngineVerbs::Create(const Message& call) {
  constexpr uint64_t kMaxCapacity = 1 << 16;
  for (const char* capacity : {"cqe", "send_wr", "recv_wr", "sge", "inline"}) {
    if (call[capacity] > kMaxCapacity) return Message::Result(EINVAL);
  }
  rvt::QpInit init{.qpn = rvt::Qpn{next_qpn_++},
                   .send_cq = engine_.CreateCq(call["cqe"]),
                   .receive_cq = engine_.CreateCq(call["cqe"])};
  init.max_send_wr = call["send_wr"];
  init.max_receive_wr = call["recv_wr"];
  init.max_send_sge = init.max_receive_sge = call["sge"];
  init.max_inline_bytes = call["inline"];
  if (call["srq"]) {
    if (!srq_)
      srq_ = engine_.CreateSrq({.max_wr = init.max_receive_wr, .max_sge = init.max_receive_sge});
    init.srq = srq_;
  }
  Queues& queues =
      qps_[Raw(init.qpn)] = {nullptr, init.send_cq, init.receive_cq, init.srq != nullptr};
  if (call["xrc_send"] || call["xrc_recv"]) {
    init.type = rvt::QpType::kXrc;
    init.receive_cq = nullptr;
    init.srq = nullptr;
  }
  if (call["xrc_recv"]) {
    init.xrcd = kDomains[0];
    init.send_cq = nullptr;
  }
  queues.qp = engine_.CreateQp(init);
  return Message::Result(
      0, {{"qpn", Raw(init.qpn)}, {"send_wr", call["send_wr"]}, {"cqe", call["cqe"]}});
}

Message EngineVerbs::CreateXrcSrq(const Message& call) {
  const uint32_t number = 0xabcd00 + xrc_srqs_.size();
  rvt::Cq* cq = engine_.CreateCq(kXrcSrqCapacity);
  xrc_srqs_[number] = {engine_.CreateSrq({.pd = static_cast<rvt::Pd>(call["pd"]),
                                          .max_wr = kXrcSrqCapacity,
                                          .xrcd = kDomains[call["domain"] != 0],
                                          .number = rvt::Srqn{number},
                                          .cq = cq}),
                       cq};
  return Message::Result(0, {{"srqn", number}});
}

Message EngineVerbs::ServeXrcSrq(const Message& call) {
  const auto found = xrc_srqs_.find(call["srqn"]);
  if (found == xrc_srqs_.end()) return Message::Result(ENOENT);
  auto& [srq, cq] = found->second;
  if (call.name() == "poll") return Poll(*cq);
  if (!srq) return Message::Result(ENOENT);
  if (call.name() == "destroy") return ResultOf(engine_.DestroySrq(*std::exchange(srq, nullptr)));
  if (call.name() != "recv") return Message::Result(EINVAL);
  const std::vector<rvt::Sge> sges = SgesOf(call);
  return ResultOf(engine_.PostReceive(*srq, {call["id"], sges}));
}

Message EngineVerbs::ServeQp(Queues& queues, const Message& call) {
  const std::string& name = call.name();
  if (name == "poll") return Poll(call["recv"] ? *queues.receive_cq : *queues.send_cq);
  if (!queues.qp) return Message::Result(ENOENT);
  rvt::Qp& qp = *queues.qp;
  if (name == "modify") return ResultOf(Modify(qp, call));
  if (name == "post") return ResultOf(Post(qp, call));
  if (name == "recv") {
    const std::vector<rvt::Sge> sges = SgesOf(call);
    const rvt::ReceiveRequest request{call["id"], sges};
    return ResultOf(queues.uses_srq ? engine_.PostReceive(*srq_, request)
                                    : engine_.PostReceive(qp, request));
  }
  if (name == "query") {
    const rvt::QpAttributes now = engine_.QueryQp(qp);
    return Message::Result(0, {{"state", Raw(now.state)}, {"draining", now.draining}});
  }
  if (name == "arm") {
    const auto when = call["solicited"] ? rvt::Notify::kSolicited : rvt::Notify::kAny;
    engine_.ArmCq(*queues.send_cq, when);
    engine_.ArmCq(*queues.receive_cq, when);
  } else if (name == "destroy") {
    engine_.DestroyQp(*std::exchange(queues.qp, nullptr));
  } else {
    throw TargetError("an unknown call: " + name);
  }
  return Message::Result(0);
}

rvt::Status EngineVerbs::Modify(rvt::Qp& qp, const Message& call) {
  rvt::QpAttributes attributes = engine_.QueryQp(qp);
  attributes.state = static_cast<rvt::QpState>(call["state"]);
  attributes.access = call["access"];
  attributes.route = route_;
  attributes.destination_qpn = static_cast<rvt::Qpn>(call["peer_qpn"]);
  attributes.mtu = call["mtu"];
  attributes.rq_psn = call["rq_psn"];
  attributes.min_rnr_timer = call["min_rnr_timer"];
  attributes.max_dest_rd_atomic = call["max_dest_rd_atomic"];
  attributes.notify_drained = call["notify"];
  if (attributes.state == rvt::QpState::kRts) {
    attributes.sq_psn = call["sq_psn"];
    attributes.timeout = call["timeout"];
    attributes.retry_count = call["retry_cnt"];
    attributes.rnr_retry = call["rnr_retry"];
    attributes.max_rd_atomic = call["max_rd_atomic"];
  }
  return engine_.ModifyQp(qp, attributes);
}

rvt::Status EngineVerbs::Post(rvt::Qp& qp, const Message& call) {
  const std::vector<rvt::Sge> sges = SgesOf(call);
  const uint64_t flags = call["flags"];
  rvt::SendRequest request{.wr_id = call["id"],
                           .signaled = (flags & IBV_SEND_SIGNALED) != 0,
                           .solicited = (flags & IBV_SEND_SOLICITED) != 0,
                           .fenced = (flags & IBV_SEND_FENCE) != 0,
                           .inline_data = (flags & IBV_SEND_INLINE) != 0,
                           .sges = sges,
                           .immediate = static_cast<uint32_t>(call["imm"]),
                           .invalidate = KeyOf(call["invalidate"]),
                           .remote_address = call["va"],
                           .rkey = KeyOf(call["rkey"]),
                           .remote_srq = static_cast<rvt::Srqn>(call["remote_srqn"]),
                           .swap_or_add = call["swap"],
                           .compare = call["compare"]};
  for (const OperationCodes& codes : kOperations) {
    if (codes.request == static_cast<int>(call["opcode"])) request.operation = codes.operation;
  }
  rvt::WindowBinding binding;
  if (request.operation == Operation::kBindWindow) {
    const rvt::Sge& range = sges.at(0);
    binding = {request.rkey,  request.rkey, range.lkey,
               range.address, range.length, static_cast<rvt::Access>(call["access"])};
    request.binding = &binding;
    request.sges = {};
  }
  return engine_.PostSend(qp, request);
}

Message EngineVerbs::Poll(rvt::Cq& cq) {
  rvt::Completion completion;
  if (engine_.PollCq(cq, {&completion, 1}) == 0) return Message::Result(EAGAIN);
  Message result = Message::Result(
      0,
      {{"id", completion.wr_id}, {"status", Raw(completion.status)}, {"len", completion.length}});
  for (const OperationCodes& codes : kOperations) {
    if (codes.operation == completion.operation) result.Set("opcode", {codes.completion});
  }
  if (completion.immediate) result.Set("imm", {*completion.immediate});
  if (completion.invalidated) result.Set("invalidated", {Raw(*completion.invalidated)});
  return result;
}

// A real host would not have stopped an access outside the region, so it is counted as well.
uint8_t* EngineVerbs::Reach(rvt::MrId mr, uint64_t address, uint64_t length) {
  const bool withdrawn = mr != rvt::MrId{} && keys_.at(Raw(mr) - 1) == rvt::Key{};
  uint8_t* bytes = withdrawn ? nullptr : memory_.Find(address, length);
  strays_ += bytes == nullptr;
  return bytes;
}

bool EngineVerbs::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  const uint8_t* from = Reach(mr, address, into.size());
  if (from) std::copy_n(from, into.size(), into.begin());
  return from != nullptr;
}

bool EngineVerbs::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  uint8_t* to = Reach(mr, address, from.size());
  if (to) std::copy(from.begin(), from.end(), to);
  return to != nullptr;
}

std::optional<uint64_t> EngineVerbs::UpdateWord(rvt::MrId mr, uint64_t address, Operation operation,
                                                uint64_t swap_or_add, uint64_t compare) {
  uint64_t before = 0;
  uint8_t* word = Reach(mr, address, sizeof before);
  if (!word) return std::nullopt;
  std::memcpy(&before, word, sizeof before);
  const uint64_t after = operation == Operation::kFetchAdd ? before + swap_or_add : swap_or_add;
  if (operation != Operation::kCompareSwap || before == compare) {
    std::memcpy(word, &after, sizeof after);
  }
  return before;
}

}  // namespace softrvt::conformance
