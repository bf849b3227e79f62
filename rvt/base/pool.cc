#include "rvt/base/pool.h"

namespace softrvt::rvt {

bool Lease::written_off() const { return pool_ != nullptr && epoch_ != pool_->epoch_; }

void Lease::GiveBack() {
  Pool& pool = *std::exchange(pool_, nullptr);
  SOFTRVT_INVARIANT(units_ <= (epoch_ == pool.epoch_ ? pool.used_ : pool.written_off_));
  if (epoch_ != pool.epoch_) {
    pool.written_off_ -= units_;
    return;
  }
  pool.used_ -= units_;
  if (pool.has_waiters()) pool.Serve();
}

void Waiter::Cancel() {
  Decline();
  if (!linked()) return;
  Unlink();
  pool_->Serve();
}

// A lease or a waiter that outlived its pool would write to freed memory.
Pool::~Pool() { SOFTRVT_INVARIANT(used_ == 0 && written_off_ == 0 && !has_waiters()); }

Lease Pool::Take(Waiter& waiter, uint32_t units) {
  if (waiter.grant_.is_from(*this) && waiter.grant_.units_ >= units) {
    Lease granted = std::move(waiter.grant_);
    // The need may have shrunk during the wait. What is left over goes back at once.
    const Lease surplus(*this, granted.units_ - units, granted.epoch_);
    granted.units_ = units;
    return granted;
  }
  if (waiter.linked() && waiter.pool_ == this) {
    waiter.wanted_ = units;
    return {};
  }
  waiter.Cancel();
  if (queue_.empty() && Fits(units)) return TakeRegardless(units);

  const bool first = queue_.empty();
  waiter.pool_ = this;
  waiter.wanted_ = units;
  waiter.ticket_ = ++tickets_;
  queue_.PushBack(waiter);
  if (first) OnQueueChanged();
  return {};
}

Lease Pool::TakeRegardless(uint32_t units) {
  used_ += units;
  return Lease(*this, units, epoch_);
}

void Pool::SetLimit(uint32_t limit) {
  limit_ = limit;
  if (has_waiters()) Serve();
}

void Pool::WriteOffLeases() {
  ++epoch_;
  written_off_ += std::exchange(used_, 0);
  Serve();
}

void Pool::Serve() {
  while (!queue_.empty() && Fits(queue_.front().wanted_)) {
    Waiter& waiter = queue_.front();
    waiter.Unlink();
    SOFTRVT_INVARIANT(!waiter.served());
    waiter.grant_ = TakeRegardless(waiter.wanted_);
    waiter.wake_();
  }
  OnQueueChanged();
}

}  // namespace softrvt::rvt
