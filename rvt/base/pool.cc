#include "rvt/base/pool.h"

namespace softrvt::rvt {

bool Lease::written_off() const { return pool_ != nullptr && epoch_ != pool_->epoch_; }

void Lease::GiveBack() {
  Pool& pool = *std::exchange(pool_, nullptr);
  if (epoch_ != pool.epoch_) {
    pool.written_off_ -= units_;
    return;
  }
  pool.used_ -= units_;
  if (pool.has_waiters()) pool.Serve();
}

void Waiter::Cancel() {
  Decline();
  if (!in_line()) return;
  LeaveLine();
  pool_->Serve();
}

Lease Pool::Take(Waiter& waiter, uint32_t units) {
  if (waiter.grant_.is_from(*this) && waiter.grant_.units_ >= units) {
    Lease granted = std::move(waiter.grant_);
    // The need may have shrunk during the wait. What is left over goes back at once.
    const Lease surplus(*this, granted.units_ - units, granted.epoch_);
    granted.units_ = units;
    return granted;
  }
  if (waiter.in_line() && waiter.pool_ == this) {
    waiter.wanted_ = units;
    return {};
  }
  waiter.Cancel();
  if (line_.empty() && Fits(units)) return TakeRegardless(units);

  const bool first = line_.empty();
  waiter.pool_ = this;
  waiter.wanted_ = units;
  waiter.ticket_ = ++tickets_;
  line_.Join(waiter);
  if (first) OnLineChanged();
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
  while (!line_.empty() && Fits(line_.front().wanted_)) {
    Waiter& waiter = line_.front();
    waiter.LeaveLine();
    waiter.grant_ = TakeRegardless(waiter.wanted_);
    waiter.wake_();
  }
  OnLineChanged();
}

}  // namespace softrvt::rvt
