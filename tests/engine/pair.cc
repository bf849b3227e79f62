#include "tests/engine/pair.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace softrvt::rvt::testing {
namespace {

constexpr Access kAllAccess =
    kLocalWrite | kRemoteWrite | kRemoteRead | kRemoteAtomic | kBindWindow;

void Require(Status status) {
  if (status != Status::kOk) std::abort();
}

std::vector<uint8_t> Pattern(uint32_t size, uint32_t state) {
  std::vector<uint8_t> bytes(size);
  for (uint8_t& byte : bytes) byte = (state = state * 1664525 + 1013904223) >> 24;
  return bytes;
}

}  // namespace

Node::Node(const Options& options, uint8_t number)
    : endpoint{IpAddress::V4(127, 0, 0, number), kRocePort},
      memory(Pattern(options.memory_bytes, number)),
      mapped_bytes(memory.size()),
      tid(options.tid),
      engine(options.engine, *this, tid.extension()),
      cq(engine.CreateCq(4096)),
      key(engine.RegisterMemory({.length = memory.size(), .access = kAllAccess})) {
  engine.Subscribe(*this, {Topic::kRecovery, Topic::kProblems});
}

uint64_t Node::Random() { return 0x1234500 + endpoint.ip.bytes.back(); }

std::vector<Completion> Node::Poll() {
  std::vector<Completion> completions;
  for (Completion next; engine.PollCq(*cq, {&next, 1}) == 1;) completions.push_back(next);
  return completions;
}

bool Node::ReadMemory(MrId, uint64_t address, MutableBytes into) {
  if (address + into.size() > mapped_bytes) return false;
  std::memcpy(into.data(), &memory[address], into.size());
  return true;
}

bool Node::WriteMemory(MrId, uint64_t address, Bytes from) {
  if (address + from.size() > mapped_bytes) return false;
  std::memcpy(&memory[address], from.data(), from.size());
  return true;
}

std::optional<uint64_t> Node::UpdateWord(MrId, uint64_t address, Operation operation,
                                         uint64_t swap_or_add, uint64_t compare) {
  uint64_t before = 0;
  std::memcpy(&before, &memory[address], sizeof before);
  const uint64_t after = operation == Operation::kFetchAdd ? before + swap_or_add : swap_or_add;
  if (operation != Operation::kCompareSwap || before == compare)
    std::memcpy(&memory[address], &after, sizeof after);
  return before;
}

Pair::Pair(const Options& options) : a(options, 1), b(options, 2), options_(options) {}

Pair::Qps Pair::Connect(QpType type, uint16_t port_offset) {
  const Qpn qpn{next_qpn_++};
  const auto endpoint_of = [&](const Node& node) {
    return Endpoint{node.endpoint.ip, static_cast<uint16_t>(node.endpoint.port + port_offset)};
  };
  auto connect = [&](Node& node, const Node& peer) -> Qp& {
    Qp& qp = *node.engine.CreateQp({.qpn = qpn,
                                    .type = type,
                                    .send_cq = node.cq,
                                    .receive_cq = node.cq,
                                    .max_send_wr = 64,
                                    .max_receive_wr = 64,
                                    .max_send_sge = 16,
                                    .max_receive_sge = 16});
    QpAttributes attributes{.access = kAllAccess,
                            .route = {endpoint_of(node), endpoint_of(peer)},
                            .destination_qpn = qpn,
                            .mtu = options_.mtu,
                            .rq_psn = 0xfffff0,
                            .sq_psn = 0xfffff0,
                            .timeout = options_.timeout,
                            .retry_count = 7,
                            .rnr_retry = 7,
                            .min_rnr_timer = 12,
                            .max_rd_atomic = kMaxRdAtomic,
                            .max_dest_rd_atomic = kMaxRdAtomic};
    for (const QpState state : {QpState::kInit, QpState::kRtr, QpState::kRts}) {
      attributes.state = state;
      Require(node.engine.ModifyQp(qp, attributes));
    }
    return qp;
  };
  return {connect(a, b), connect(b, a), qpn};
}

void Pair::Negotiate(Qps qps) {
  Post(qps.a, Operation::kWrite, 0);
  Settle();
  a.Poll();
  sent.clear();
}

void Pair::Post(Qp& qp, Operation operation, uint32_t length, uint64_t local, uint64_t remote) {
  const Sge sge = a.At(local, length);
  Require(a.engine.PostSend(qp, {.operation = operation,
                                 .signaled = true,
                                 .sges = {&sge, 1},
                                 .remote_address = remote,
                                 .rkey = b.key,
                                 .swap_or_add = 1}));
}

bool Pair::Carry(Node& from, Node& to) {
  if (!from.engine.HasOutput()) return false;
  while (from.engine.HasOutput()) {
    batch_.Clear();
    from.engine.Transmit(batch_);
    arrivals_.clear();
    for (const OutgoingPacket& packet : batch_.packets()) {
      sent.push_back(packet.tag);
      if (!lose(packet.tag)) arrivals_.push_back({packet.bytes, packet.route});
    }
    to.engine.Receive(arrivals_);
  }
  return true;
}

bool Pair::Exchange() {
  const bool forth = Carry(a, b);
  return Carry(b, a) || forth;
}

void Pair::Settle() {
  while (Exchange()) {
  }
}

void Pair::SettleSlowly(Duration round_trip) {
  while (Exchange()) MoveClockTo(a.engine.now() + round_trip);
}

void Pair::RunFor(Duration length) {
  const Time end = a.engine.now() + length;
  for (Settle(); a.engine.now() < end; Settle())
    MoveClockTo(std::min({end, a.engine.NextDeadline(), b.engine.NextDeadline()}));
}

void Pair::MoveClockTo(Time time) {
  for (Node* node : {&a, &b}) {
    node->engine.SetTime(time);
    node->engine.RunTimers();
  }
}

}  // namespace softrvt::rvt::testing
