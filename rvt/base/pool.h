// Something scarce that QPs share and wait for in turn: window bytes, TID entries, flows.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "rvt/base/intrusive_list.h"

namespace softrvt::rvt {

class Pool;

// Units taken from a pool. They go back when the lease ends.
class Lease {
 public:
  Lease() = default;
  Lease(Lease&& other) noexcept { *this = std::move(other); }
  Lease& operator=(Lease&& other) noexcept {
    if (pool_ != nullptr) GiveBack();
    pool_ = std::exchange(other.pool_, nullptr);
    units_ = other.units_;
    epoch_ = other.epoch_;
    return *this;
  }
  ~Lease() {
    if (pool_ != nullptr) GiveBack();
  }

  explicit operator bool() const { return pool_ != nullptr; }
  bool is_from(const Pool& pool) const { return pool_ == &pool; }
  bool written_off() const;
  uint32_t units() const { return units_; }

 private:
  friend class Pool;

  Lease(Pool& pool, uint32_t units, uint32_t epoch) : pool_(&pool), units_(units), epoch_(epoch) {}
  void GiveBack();

  Pool* pool_ = nullptr;
  uint32_t units_ = 0;
  uint32_t epoch_ = 0;
};

// Waits for one pool at a time. When its turn comes the units are set aside and it is woken; it
// then asks again and gets them. Units that it no longer wants go back with Decline().
class Waiter : private ListNode {
 public:
  explicit Waiter(std::function<void()> wake) : wake_(std::move(wake)) {}
  ~Waiter() { Cancel(); }

  bool waiting() const { return linked(); }
  bool served() const { return static_cast<bool>(grant_); }
  void Decline() { grant_ = {}; }
  void Cancel();

 private:
  friend class Pool;
  friend class IntrusiveList<Waiter>;

  std::function<void()> wake_;
  Pool* pool_ = nullptr;
  uint32_t wanted_ = 0;
  uint64_t ticket_ = 0;
  Lease grant_;
};

// A newcomer never overtakes (TID-43). A request for more than the limit is served when the pool
// is wholly free, so that nobody waits for ever.
class Pool {
 public:
  explicit Pool(uint32_t limit) : limit_(limit) {}
  virtual ~Pool();

  // Empty if `waiter` has to wait.
  Lease Take(Waiter& waiter, uint32_t units);
  Lease TakeRegardless(uint32_t units);

  uint32_t limit() const { return limit_; }
  uint64_t used() const { return used_; }
  uint64_t written_off() const { return written_off_; }  // units whose leases have yet to end
  bool has_waiters() const { return !queue_.empty(); }
  unsigned CountWaiters() const { return queue_.CountMembers(); }
  // From 1. Those who left the middle of the queue still count.
  uint64_t PositionOf(const Waiter& waiter) const {
    SOFTRVT_INVARIANT(waiter.waiting() && waiter.pool_ == this);
    return waiter.ticket_ - queue_.front().ticket_ + 1;
  }

 protected:
  void SetLimit(uint32_t limit);
  void WriteOffLeases();
  virtual void OnQueueChanged() {}  // it formed, moved or emptied

 private:
  friend class Lease;
  friend class Waiter;

  bool Fits(uint32_t units) const { return used_ == 0 || used_ + units <= limit_; }
  void Serve();

  uint32_t limit_;
  uint32_t epoch_ = 0;  // leases of earlier epochs have been written off
  uint64_t used_ = 0;
  uint64_t written_off_ = 0;
  uint64_t tickets_ = 0;
  IntrusiveList<Waiter> queue_;
};

}  // namespace softrvt::rvt
