// How packets move between a device's engine and its link. Every step is bounded, since the lock
// that it holds is also the program's way to every other QP.
#include "provider/device/device.h"

namespace softrvt::provider {
namespace {

// A timer must not expire over an answer that is already in the socket, but a flood must not keep
// it from expiring either.
constexpr int kMaxReadsBeforeTimers = 256;
// A megabyte. UC and UD have no window that would stop them sooner.
constexpr int kMaxBatchesPerSend = 4;
constexpr int kMaxSendsPerFlush = 256;  // enough for a farewell from every QP

}  // namespace

bool Device::Send() {
  int batches = 0;
  for (; batches < kMaxBatchesPerSend; ++batches) {
    if (engine_.HasOutput() && !batch_.full()) engine_.Transmit(batch_);
    if (batch_.empty()) break;
    Launch(batch_.packets());
    batch_.Clear();
  }
  return batches > 0;
}

void Device::SendPosted(size_t count) {
  if (!scheduler_.MayHoldRequests(count)) Send();
}

void Device::Launch(std::span<rvt::OutgoingPacket> packets) {
  if (is_gated()) {
    const auto lost = std::ranges::remove_if(packets, [this](const rvt::OutgoingPacket& packet) {
      const char* cause = gate_->WhyLost(*this, packet);
      if (cause && fault_listener_) fault_listener_->OnLost(packet, cause);
      // What a partition swallows has left the port.
      if (cause && state_.carries_packets()) counters_.OnSent({&packet, 1});
      return cause != nullptr;
    });
    if (!state_.carries_packets()) counters_.OnDiscarded(lost.size());
    packets = packets.first(packets.size() - lost.size());
  }
  counters_.OnSent(packets);
  Transmit(injector_.plan().empty() ? packets : injector_.Apply(packets, engine_.now()));
}

void Device::Transmit(std::span<const rvt::OutgoingPacket> packets) {
  const auto is_foreign = [this](const rvt::OutgoingPacket& packet) {
    return !ports_.contains(packet.route.source.port);
  };
  while (detour_) {
    const auto foreign = std::ranges::find_if(packets, is_foreign);
    if (foreign == packets.end()) break;
    TransmitFromOwnPorts({packets.begin(), foreign});
    detour_->TakeOutgoing(*foreign);
    packets = {foreign + 1, packets.end()};
  }
  TransmitFromOwnPorts(packets);
}

void Device::TransmitFromOwnPorts(std::span<const rvt::OutgoingPacket> packets) {
  if (!multicast_.in_use()) return link_->Send(packets);
  while (!packets.empty()) {
    const rvt::IpAddress& first = packets.front().route.destination.ip;
    const auto end = std::ranges::find_if(packets, [&](const rvt::OutgoingPacket& packet) {
      const rvt::IpAddress& destination = packet.route.destination.ip;
      return first.is_multicast() ? destination != first : destination.is_multicast();
    });
    const std::span run(packets.begin(), end);
    first.is_multicast() ? Replicate(run) : link_->Send(run);
    packets = {end, packets.end()};
  }
}

void Device::Replicate(std::span<const rvt::OutgoingPacket> to_one_group) {
  std::vector<rvt::OutgoingPacket> copies(to_one_group.begin(), to_one_group.end());
  for (const rvt::Endpoint& listener :
       multicast_.ListenersOf(to_one_group.front().route.destination.ip)) {
    if (is_gated() && gate_->IsSilent(*this, listener)) continue;
    for (rvt::OutgoingPacket& copy : copies) copy.route.destination = listener;
    link_->Send(copies);
  }
}

void Device::OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  if (fault_listener_) fault_listener_->OnFault(packet, fault);
  if (fault.rule >= 0 && gate_ && fired_rules_.insert(fault.rule).second) {
    gate_->OnRuleFired(injector_.plan().rules[fault.rule]);
  }
}

// Packets that a fault holds back leave now, or never.
void Device::Flush() {
  for (int sends = 0; sends < kMaxSendsPerFlush && Send();) ++sends;
  Transmit(injector_.Flush());
  link_->Drain();
}

void Device::OnPackets(std::span<const rvt::IncomingPacket> packets) {
  if (injector_.BlocksIncoming(engine_.now())) return;
  if (!is_gated() && !multicast_.in_use() && !detour_) {
    counters_.OnReceived(packets);
    return Deliver(packets);
  }
  for (rvt::IncomingPacket packet : packets) {
    if (is_gated() && !gate_->Admits(*this, packet.route.source)) continue;
    multicast_.RestoreDestination(packet.route);
    counters_.OnReceived({&packet, 1});
    if (!detour_ || !detour_->TakeIncoming(packet)) Deliver({&packet, 1});
  }
}

void Device::Deliver(std::span<const rvt::IncomingPacket> packets) {
  engine_.Receive(packets);
  counters_.OnServed(engine_.served());
}

void Device::OnUnreachable(const rvt::Route& route, rvt::Bytes start) {
  if (injector_.BlocksIncoming(engine_.now())) return;
  if (is_gated() && gate_->IsSilent(*this, route.destination)) return;
  for (const auto& component : components_) component->OnUnreachable(route, start);
}

bool Device::ReceiveAndRunTimers() {
  const bool received = link_->Receive(*this);
  const rvt::Time now = engine_.now();
  if (NextTimer() > now) return received;

  for (int reads = 0; received && reads < kMaxReadsBeforeTimers; ++reads) {
    if (engine_.NextDeadline() > now || !link_->Receive(*this)) break;
  }
  engine_.RunTimers();
  for (const auto& component : components_) {
    if (component->NextDeadline() <= now) component->RunTimers();
  }
  if (injector_.NextDeadline() <= now) Launch({});
  return received;
}

rvt::Time Device::NextTimer() const {
  rvt::Time deadline = std::min(engine_.NextDeadline(), injector_.NextDeadline());
  for (const auto& component : components_) {
    deadline = std::min(deadline, component->NextDeadline());
  }
  return deadline;
}

rvt::Time Device::NextDeadline() const {
  return engine_.HasOutput() || !batch_.empty() ? engine_.now() : NextTimer();
}

bool Device::HoldsLoneAck() {
  const auto packets = batch_.packets();
  return packets.size() == 1 && packets.front().tag.kind == rvt::PacketKind::kAck;
}

bool Device::Pump() {
  // An ACK that has waited in vain for a reply ends a conversation, and is no sign of traffic.
  const bool last_ack = HoldsLoneAck();
  const bool received = ReceiveAndRunTimers();
  const bool sent = Send();
  return received || (sent && !last_ack);
}

size_t Device::Poll(rvt::Cq& cq, std::span<rvt::Completion> completions) {
  using enum Scheduler::Poll;
  Lock lock(*this);
  bool traffic = false;
  size_t count = engine_.PollCq(cq, completions);
  if (count == 0) {
    scheduler_.OnEmptyCq();
    traffic = Send();
    traffic |= scheduler_.PumpAll(/*except=*/this);
    traffic |= ReceiveAndRunTimers();
    count = engine_.PollCq(cq, completions);
    if (count > 0 && engine_.HasOutput()) engine_.Transmit(batch_);
    if (!HoldsLoneAck() || !scheduler_.MayHoldAck()) traffic |= Send();
  }
  scheduler_.AfterPoll(count > 0 ? kCompletions : traffic ? kTraffic : kIdle, lock);
  return count;
}

}  // namespace softrvt::provider
