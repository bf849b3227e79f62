#include "sim/run/node.h"

#include <algorithm>
#include <utility>

namespace softrvt::sim {
namespace {

constexpr size_t kBatchBytes = 64 << 10;

rvt::Config Completed(rvt::Config config, const Scenario& scenario, rvt::Mutant mutant) {
  config.recovery = scenario.recovery;
  config.mutant = mutant;
  return config;
}

}  // namespace

rvt::Endpoint EndpointOf(net::HostIndex host) {
  return {rvt::IpAddress::V4(192, 0, 2, host + 1), rvt::kRocePort};
}

Node::Node(const Scenario& scenario, net::HostIndex index, rvt::Mutant mutant, Ledger& ledger,
           Failures& failures)
    : spec_(scenario.hosts[index]),
      index_(index),
      ledger_(ledger),
      failures_(failures),
      random_(net::Random::From({scenario.seed, index})),
      memory_(ledger),
      auditor_(ledger, memory_, index),
      tid_(spec_.tid),
      engine_(Completed(spec_.engine, scenario, mutant), *this, tid_.extension()),
      batch_(kBatchBytes, spec_.batch) {
  using enum rvt::Topic;
  engine_.Subscribe(auditor_, {kWork, kQps, kMemory, kRecovery, kProblems});
}

void Node::Start() { cq_ = engine_.CreateCq(cq_capacity()); }

rvt::Srq& Node::SrqFor(ReceiveQueue& queue) {
  for (const auto& [owner, srq] : srqs_) {
    if (owner == &queue) return *srq;
  }
  const uint32_t capacity = queue.total + 1;
  rvt::SrqInit init{kPd, capacity, kMaxSges, &queue};
  if (queue.xrc) init = {kPd, capacity, kMaxSges, &queue, kXrcd, XrcSrqOf(index_), cq_};
  return *srqs_.emplace_back(&queue, engine_.CreateSrq(init)).second;
}

void Node::ArmCq(rvt::Notify when) {
  Settle();
  auditor_.notifications().ArmCq(when);
  engine_.ArmCq(*cq_, when);
}

void Node::ArmSrq(ReceiveQueue& queue, uint32_t limit) {
  limit = std::min<size_t>(limit, queue.total + 1);
  auditor_.notifications().ArmSrq(queue, limit);
  Expect(engine_.ArmSrq(SrqFor(queue), limit), "arming an SRQ");
}

void Node::OnAsyncEvent(rvt::AsyncEvent event, void* owner) {
  if (event != rvt::AsyncEvent::kSrqLimitReached) return;
  auditor_.notifications().OnSrqLimit(*static_cast<ReceiveQueue*>(owner));
}

// The polling that follows shows whether every completion is still there.
void Node::ResizeCq() {
  const uint32_t held = auditor_.unpolled();
  const bool all_delivered = spec_.engine.send_completion_delay.count() == 0;
  if (all_delivered && engine_.ResizeCq(*cq_, held - 1) == rvt::Status::kOk) {
    ledger_.Violate(Invariant::kOrder, "a CQ was made smaller than what it holds");
  }
  Expect(engine_.ResizeCq(*cq_, held), "shrinking the CQ");
  Expect(engine_.ResizeCq(*cq_, cq_capacity()), "enlarging the CQ");
}

void Node::Settle() {
  if (auditor_.unpolled() > 0 && std::exchange(resize_due_, false)) ResizeCq();
  auditor_.Settle(engine_, *cq_);
}

rvt::Time Node::NextTurn(const net::Network& network) const {
  const rvt::Time due = engine_.HasOutput()
                            ? ledger_.now()
                            : std::min(network.NextArrival(index_), engine_.NextDeadline());
  return std::max(due, rests_until_);
}

void Node::TakeTurn(net::Network& network) {
  const rvt::Time now = ledger_.now();
  const std::span<const rvt::IncomingPacket> arrivals = network.Deliver(index_, now);
  if (!arrivals.empty()) engine_.Receive(arrivals);
  if (engine_.NextDeadline() <= now) engine_.RunTimers();
  if (engine_.HasOutput()) {
    engine_.Transmit(batch_);
    failures_.Send(index_, batch_.packets());
    batch_.Clear();
  }
  Settle();
  rests_until_ = now + spec_.tick;
}

void Node::Stop() {
  for (const auto& [queue, srq] : srqs_) Expect(engine_.DestroySrq(*srq), "destroying an SRQ");
  Settle();
  auditor_.CheckNothingHeld(engine_);
  Expect(engine_.DestroyCq(*cq_), "destroying the CQ");
}

void Node::Expect(rvt::Status status, const char* verb) {
  if (status == rvt::Status::kOk) return;
  ledger_.Violate(Invariant::kNoFalseError, verb + (" was refused: " + auditor_.last_problem()));
}

}  // namespace softrvt::sim
