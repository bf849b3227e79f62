// Applies a fault plan to outgoing packets. Like the engine, it has no clock, lock or I/O:
//
//   send(injector.Apply(batch.packets(), now));  // with no packets too, once NextDeadline() is due
//   ...
//   send(injector.Flush());                      // before exit
#pragma once

#include <map>

#include "net/fault/plan.h"

namespace softrvt::net {

class FaultListener {
 public:
  virtual ~FaultListener() = default;
  // Once for every packet given to Apply, kPass included, before its bytes are changed.
  virtual void OnFault(const rvt::OutgoingPacket& packet, const Fault& fault) = 0;
  // The packet was lost elsewhere than in an injector. `cause` is a word like "port-down".
  virtual void OnLost(const rvt::OutgoingPacket&, std::string_view /*cause*/) {}
  // A failure begins or strikes, or else `ends`.
  virtual void OnFailure(const Failure&, bool /*ends*/) {}
};

class Injector {
 public:
  explicit Injector(FaultPlan plan, FaultListener* listener = nullptr);

  // Both return what leaves now, in order. It points into `packets`, which corruption changes, and
  // into the injector, and is valid until the next call of either.
  std::span<rvt::OutgoingPacket> Apply(std::span<rvt::OutgoingPacket> packets, rvt::Time now);
  std::span<rvt::OutgoingPacket> Flush();

  rvt::Time NextDeadline() const { return held_.empty() ? rvt::kNever : held_.begin()->first; }

  // While a two-way cut lasts, the driver discards what arrives.
  bool BlocksIncoming(rvt::Time now) const { return now < deaf_until_; }

  // Ends every Action::kHoldUntilTimeout. The packets leave behind those of the next Apply.
  void OnTimeout() { timed_out_ = true; }

  void AddRule(const Rule& rule);

  const FaultPlan& plan() const { return plan_; }
  bool HasFired(size_t rule) const { return progress_[rule].fired; }

 private:
  struct Held {
    std::vector<uint8_t> bytes;
    rvt::Route route;
    rvt::PacketTag tag;
  };
  using HeldPackets = std::multimap<rvt::Time, Held>;  // equal times keep their order
  struct Waiter {                                      // may leave before its time
    HeldPackets::iterator packet;
    Action action;
  };
  struct RuleProgress {
    uint64_t counted = 0;
    bool fired = false;
  };

  Fault Decide(const rvt::OutgoingPacket& packet, rvt::Time now);
  Fault DecideByRule(const rvt::PacketTag& tag);
  void Carry(const rvt::OutgoingPacket& packet, const Fault& fault, rvt::Time now);
  void Pass(const rvt::OutgoingPacket& packet, rvt::Time now);
  HeldPackets::iterator Hold(const rvt::OutgoingPacket& packet, rvt::Time until);
  template <typename Predicate>
  void EndWaits(rvt::Time now, Predicate ends);
  void ReleaseUpTo(rvt::Time time);
  void StartOutput();

  FaultPlan plan_;
  FaultListener* const listener_;
  std::vector<RuleProgress> progress_;
  uint64_t burst_left_ = 0;
  rvt::Time mute_until_ = rvt::Time::min();
  rvt::Time deaf_until_ = rvt::Time::min();
  bool timed_out_ = false;

  HeldPackets held_;
  size_t held_bytes_ = 0;
  std::vector<Waiter> waiters_;
  std::vector<rvt::OutgoingPacket> output_;
  std::vector<std::vector<uint8_t>> output_storage_;
};

}  // namespace softrvt::net
