#include "rvt/core/budget.h"

#include <algorithm>

namespace softrvt::rvt {

Budget::Budget(Environment& environment, uint32_t limit, Scope scope)
    : Pool(limit),
      environment_(environment),
      scope_(scope),
      patience_(environment.clock, [this] { WriteOff(); }) {}

// Units that come back by a timeout and go to the next stalled QP are no progress.
void Budget::OnQueueChanged() {
  if (!has_waiters()) {
    patience_.Stop();
  } else if (!patience_.running()) {
    patience_.Start(Patience());
  }
}

// RC-99. The next in the queue may have stalled too, and only serving it tells. Halving the wait
// each time keeps the sum of all waits bounded, however long the queue is.
Duration Budget::Patience() const {
  constexpr uint32_t kFirstShift = 4, kLastShift = 62;
  const Duration full = environment_.config.budget_patience;
  if (scope_ == Scope::kOnePeer || environment_.clock.now() >= environment_.hurry_until)
    return full;
  const uint32_t earlier = hurried_until_ == environment_.hurry_until ? write_offs_ : 0;
  return Duration(full.count() >> std::min(kFirstShift + earlier, kLastShift));
}

void Budget::WriteOff() {
  const Time now = environment_.clock.now();
  if (scope_ == Scope::kAllPeers && now >= environment_.hurry_until) {
    environment_.hurry_until = now + environment_.config.budget_patience;
  } else if (scope_ == Scope::kAllPeers) {
    write_offs_ = hurried_until_ == environment_.hurry_until ? write_offs_ + 1 : 1;
    hurried_until_ = environment_.hurry_until;
  }
  stalled_ = true;
  environment_.events.Note(Qpn{}, Mark::kBudgetWrittenOff);
  OnWriteOff();
  WriteOffLeases();
}

void Window::OnLoss() {
  congestion_.OnLoss();
  SetLimit(congestion_.bytes());
}

void Window::OnProbe() {
  congestion_.OnProbe();
  SetLimit(congestion_.bytes());
}

void Window::OnDelivered(uint32_t bytes) {
  OnProgress();
  congestion_.OnDelivered(bytes);
  if (congestion_.bytes() != limit()) SetLimit(congestion_.bytes());
}

}  // namespace softrvt::rvt
