#pragma once

#include <map>
#include <memory>

#include "rvt/base/pool.h"
#include "rvt/core/congestion_window.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

// Units that only a peer's packets give back. A peer that has stopped must not keep the other QPs
// waiting until its own, maybe endless, timeout, so its units are written off (RC-95).
class Budget : public Pool {
 public:
  enum class Scope : uint8_t { kOnePeer, kAllPeers };

  Budget(Environment& environment, uint32_t limit, Scope scope = Scope::kOnePeer);

  static uint32_t CostOf(uint32_t payload_bytes, uint32_t packets) {
    return payload_bytes + packets * kPacketOverheadBytes;
  }

  // The peer of some holder has moved its work on.
  void OnProgress() {
    stalled_ = false;
    if (has_waiters()) patience_.Start(Patience());
  }
  bool stalled() const { return stalled_; }  // written off, with no progress since

 private:
  void OnQueueChanged() override;
  virtual void OnWriteOff() {}  // before the waiters are served
  Duration Patience() const;
  void WriteOff();

  Environment& environment_;
  const Scope scope_;
  bool stalled_ = false;
  Time hurried_until_;  // the spell of hurry that `write_offs_` counts
  uint32_t write_offs_ = 0;
  Timer patience_;
};

// The bytes that may be on their way to or from one peer (RC-21, RC-94, RC-98).
class Window final : public Budget {
 public:
  Window(Environment& environment, uint32_t max_bytes)
      : Budget(environment, max_bytes), congestion_(max_bytes, environment.config.recovery) {}

  bool reduced() const { return congestion_.reduced(); }
  void OnLoss();
  void OnProbe();
  void OnDelivered(uint32_t bytes);

 private:
  CongestionWindow congestion_;
};

// A budget for each peer, which lasts while a QP shares it.
template <typename T>
class PerPeer {
 public:
  explicit PerPeer(uint32_t limit) : limit_(limit) {}
  PerPeer(const PerPeer&) = delete;
  PerPeer& operator=(const PerPeer&) = delete;

  std::shared_ptr<T> For(Environment& environment, const Endpoint& peer) {
    std::weak_ptr<T>& known = budgets_[peer];
    if (std::shared_ptr<T> budget = known.lock()) return budget;
    std::shared_ptr<T> budget(new T(environment, limit_), [this, peer](T* unused) {
      delete unused;
      budgets_.erase(peer);
    });
    known = budget;
    return budget;
  }

  uint64_t used() const {
    uint64_t total = 0;
    for (const auto& [peer, budget] : budgets_) total += budget.lock()->used();
    return total;
  }

  unsigned CountWaiters() const {
    unsigned total = 0;
    for (const auto& [peer, budget] : budgets_) total += budget.lock()->CountWaiters();
    return total;
  }

 private:
  const uint32_t limit_;
  std::map<Endpoint, std::weak_ptr<T>> budgets_;
};

}  // namespace softrvt::rvt
