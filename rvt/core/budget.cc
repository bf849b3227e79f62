#include "rvt/core/budget.h"

#include <algorithm>

namespace softrvt::rvt {
namespace {

constexpr uint32_t kStepBytes = 4096 + kPacketOverheadBytes;
// With fewer packets in flight, most losses would be found by a timeout and not by a NAK.
constexpr uint32_t kSmallestBytes = 4 * kStepBytes;

}  // namespace

Budget::Budget(Environment& environment, uint32_t max_bytes)
    : Pool(max_bytes),
      environment_(environment),
      max_bytes_(max_bytes),
      // One QP whose peer has gone must not stop the others until its own, maybe endless, timeout.
      patience_(environment.clock, [this] {
        environment_.events.Note(Qpn{}, Mark::kBudgetWrittenOff);
        WriteOffLeases();
      }) {}

void Budget::OnLoss() {
  delivered_bytes_ = 0;
  SetLimit(std::min(max_bytes_, std::max(limit() / 2, kSmallestBytes)));
}

void Budget::OnDelivered(uint32_t bytes) {
  if (limit() == max_bytes_) return;
  delivered_bytes_ += bytes;
  if (delivered_bytes_ < limit()) return;
  delivered_bytes_ = 0;
  SetLimit(std::min(max_bytes_, limit() + kStepBytes));
}

void Budget::OnLineChanged() {
  if (has_waiters()) {
    patience_.Start(environment_.config.budget_patience);
  } else {
    patience_.Stop();
  }
}

std::shared_ptr<Budget> DestinationBudgets::For(Environment& environment,
                                                const Endpoint& destination) {
  std::weak_ptr<Budget>& known = budgets_[destination];
  if (std::shared_ptr<Budget> budget = known.lock()) return budget;
  std::shared_ptr<Budget> budget(new Budget(environment, limit_),
                                 [this, destination](Budget* unused) {
                                   delete unused;
                                   budgets_.erase(destination);
                                 });
  known = budget;
  return budget;
}

uint64_t DestinationBudgets::used() const {
  uint64_t total = 0;
  for (const auto& [destination, budget] : budgets_) total += budget.lock()->used();
  return total;
}

unsigned DestinationBudgets::CountWaiters() const {
  unsigned total = 0;
  for (const auto& [destination, budget] : budgets_) total += budget.lock()->CountWaiters();
  return total;
}

}  // namespace softrvt::rvt
