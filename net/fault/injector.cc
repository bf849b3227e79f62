#include "net/fault/injector.h"

#include <algorithm>
#include <utility>

#include "net/fault/random.h"

namespace softrvt::net {
namespace {

// UC and UD have no window, so a long delay needs a limit: beyond it the queue drops.
constexpr size_t kMaxHeldBytes = 256 << 20;
constexpr rvt::Duration kLongestWaitForTimeout = std::chrono::seconds(10);

uint32_t CoveredBit(uint64_t draw, size_t packet_bytes) {
  constexpr uint32_t kUncoveredByte = 4;  // RC-03
  const uint32_t bit = draw % ((packet_bytes - 1) * 8);
  return bit < kUncoveredByte * 8 ? bit : bit + 8;
}

}  // namespace

Injector::Injector(FaultPlan plan, FaultListener* listener)
    : plan_(std::move(plan)), listener_(listener), progress_(plan_.rules.size()) {}

std::span<rvt::OutgoingPacket> Injector::Apply(std::span<rvt::OutgoingPacket> packets,
                                               rvt::Time now) {
  StartOutput();
  ReleaseUpTo(now);
  for (const rvt::OutgoingPacket& packet : packets) {
    const Fault fault = Decide(packet, now);
    if (listener_) listener_->OnFault(packet, fault);
    Carry(packet, fault, now);
  }
  if (std::exchange(timed_out_, false)) {
    EndWaits(now, [](const Waiter& waiter) { return waiter.action == Action::kHoldUntilTimeout; });
  }
  return output_;
}

void Injector::AddRule(const Rule& rule) {
  plan_.rules.push_back(rule);
  progress_.emplace_back();
}

std::span<rvt::OutgoingPacket> Injector::Flush() {
  StartOutput();
  ReleaseUpTo(rvt::kNever);
  return output_;
}

Fault Injector::Decide(const rvt::OutgoingPacket& packet, rvt::Time now) {
  using enum Action;
  const rvt::PacketTag& tag = packet.tag;
  if (tag.farewell) return {};
  Random random = Random::From({plan_.seed, plan_.direction, tag.qp_ordinal, rvt::Raw(tag.kind),
                                tag.work_ordinal, tag.offset, tag.attempt});
  const uint32_t bit = CoveredBit(random.Next(), packet.bytes.size());

  Fault aimed = DecideByRule(tag);
  if (aimed.action == kCorrupt) aimed.bit = bit;
  if (aimed.action != kCut && (now < mute_until_ || held_bytes_ > kMaxHeldBytes)) return {kDrop};
  if (aimed.action != kPass || now >= plan_.heal) return aimed;

  // Each draw has its place in the sequence, so one probability does not move the others' faults.
  if (random.Chance(plan_.burst)) {
    burst_left_ = 1 + Random(random).Below(std::max(plan_.burst_packets, 1U));
  }
  random.Next();
  if (burst_left_ > 0) {
    --burst_left_;
    return {kDrop};
  }
  if (random.Chance(plan_.loss)) return {kDrop};
  if (random.Chance(plan_.corrupt)) return {.action = kCorrupt, .bit = bit};
  if (random.Chance(plan_.reorder)) return {kReorder};
  if (random.Chance(plan_.duplicate)) return {kDuplicate};
  if (random.Chance(plan_.stale)) {
    return {kDuplicate, rvt::Duration(random.Between(0, plan_.stale_delay.count()))};
  }
  return {};
}

Fault Injector::DecideByRule(const rvt::PacketTag& tag) {
  Fault fault;
  for (size_t i = 0; i < progress_.size(); ++i) {
    const Rule& rule = plan_.rules[i];
    if (!rule.Counts(tag)) continue;
    const uint64_t place = ++progress_[i].counted;
    if (place < rule.first || place > rule.last || fault.rule >= 0) continue;
    progress_[i].fired = true;
    fault = {.action = rule.action, .duration = rule.duration, .rule = static_cast<int>(i)};
  }
  return fault;
}

void Injector::Carry(const rvt::OutgoingPacket& packet, const Fault& fault, rvt::Time now) {
  using enum Action;
  const rvt::Time departure = now + plan_.delay;
  switch (fault.action) {
    case kPass:
      return Pass(packet, now);
    case kDrop:
      return;
    case kCorrupt:
      packet.bytes[fault.bit / 8] ^= 1 << fault.bit % 8;
      return Pass(packet, now);
    case kDuplicate:
      Pass(packet, now);
      Hold(packet, departure + fault.duration);
      return ReleaseUpTo(now);
    case kHold:
      Hold(packet, departure + fault.duration);
      return;
    case kReorder:
      return waiters_.push_back({Hold(packet, departure + plan_.reorder_limit), kReorder});
    case kHoldUntilTimeout:
      return waiters_.push_back({Hold(packet, departure + kLongestWaitForTimeout), fault.action});
    case kCut: {
      const rvt::Time end = fault.duration.count() == 0 ? rvt::kNever : now + fault.duration;
      mute_until_ = std::max(mute_until_, end);
      if (!plan_.rules[fault.rule].one_way) deaf_until_ = std::max(deaf_until_, end);
      return Pass(packet, now);
    }
  }
}

void Injector::Pass(const rvt::OutgoingPacket& packet, rvt::Time now) {
  if (plan_.delay.count() == 0) {
    output_.push_back(packet);
  } else {
    Hold(packet, now + plan_.delay);
  }
  if (waiters_.empty()) return;
  EndWaits(now, [&](const Waiter& waiter) {
    return waiter.action == Action::kReorder &&
           waiter.packet->second.route.destination == packet.route.destination;
  });
}

Injector::HeldPackets::iterator Injector::Hold(const rvt::OutgoingPacket& packet, rvt::Time until) {
  held_bytes_ += packet.bytes.size();
  return held_.emplace(until,
                       Held{{packet.bytes.begin(), packet.bytes.end()}, packet.route, packet.tag});
}

template <typename Predicate>
void Injector::EndWaits(rvt::Time now, Predicate ends) {
  size_t kept = 0;
  for (const Waiter& waiter : waiters_) {
    if (ends(waiter)) {
      auto node = held_.extract(waiter.packet);
      node.key() = now + plan_.delay;
      held_.insert(std::move(node));
    } else {
      waiters_[kept++] = waiter;
    }
  }
  waiters_.resize(kept);
  ReleaseUpTo(now);
}

void Injector::ReleaseUpTo(rvt::Time time) {
  while (!held_.empty() && held_.begin()->first <= time) {
    std::erase_if(waiters_, [&](const Waiter& waiter) { return waiter.packet == held_.begin(); });
    Held& held = held_.begin()->second;
    held_bytes_ -= held.bytes.size();
    output_.push_back({output_storage_.emplace_back(std::move(held.bytes)), held.route, held.tag});
    held_.erase(held_.begin());
  }
}

void Injector::StartOutput() {
  output_.clear();
  output_storage_.clear();
}

}  // namespace softrvt::net
