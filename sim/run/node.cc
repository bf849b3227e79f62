#include "sim/run/node.h"

#include <algorithm>

namespace softrvt::sim {
namespace {

constexpr size_t kBatchBytes = 64 << 10;

rvt::Config WithMutant(rvt::Config config, rvt::Mutant mutant) {
  config.mutant = mutant;
  return config;
}

}  // namespace

rvt::Endpoint EndpointOf(net::HostIndex host) {
  return {rvt::IpAddress::V4(192, 0, 2, host + 1), rvt::kRocePort};
}

Node::Node(const Scenario& scenario, net::HostIndex index, rvt::Mutant mutant, Ledger& ledger)
    : spec_(scenario.hosts[index]),
      index_(index),
      ledger_(ledger),
      random_(net::Random::From({scenario.seed, index})),
      memory_(ledger),
      auditor_(ledger, memory_, index),
      tid_(spec_.tid),
      engine_(WithMutant(spec_.engine, mutant), *this, tid_.extension()),
      batch_(kBatchBytes, spec_.batch) {
  using enum rvt::Topic;
  engine_.Subscribe(auditor_, {kWork, kQps, kMemory, kRecovery, kProblems});
}

void Node::Start() { cq_ = engine_.CreateCq(2 * ledger_.requests().size() + 1); }

rvt::Srq& Node::SrqFor(const ReceiveQueue& queue) {
  for (const auto& [owner, srq] : srqs_) {
    if (owner == &queue) return *srq;
  }
  const uint32_t capacity = queue.total + 1;
  return *srqs_.emplace_back(&queue, engine_.CreateSrq({kPd, capacity, kMaxSges})).second;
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
    network.Send(index_, batch_.packets(), now);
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
