#include "rvt/base/timer.h"

#include "rvt/invariant.h"

namespace softrvt::rvt {

Time Clock::NextDeadline() const { return heap_.empty() ? kNever : heap_.front()->deadline_; }

bool Clock::ExpireOne() {
  if (heap_.empty() || heap_.front()->deadline_ > now_) return false;
  Timer& timer = *heap_.front();
  Remove(timer);
  timer.on_expiry_();
  return true;
}

// Moves the timer at `position` up or down to where it belongs.
void Clock::Settle(size_t position) {
  Timer* timer = heap_[position];
  auto pull_from = [&](size_t other) {
    heap_[position] = heap_[other];
    heap_[position]->position_ = position;
    position = other;
  };
  while (position > 0 && timer->ExpiresBefore(*heap_[(position - 1) / 2])) {
    pull_from((position - 1) / 2);
  }
  for (size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1]->ExpiresBefore(*heap_[child])) ++child;
    if (!heap_[child]->ExpiresBefore(*timer)) break;
    pull_from(child);
  }
  heap_[position] = timer;
  timer->position_ = position;
}

void Clock::Remove(Timer& timer) {
  SOFTRVT_INVARIANT(timer.position_ < heap_.size() && heap_[timer.position_] == &timer);
  timer.deadline_ = kNever;
  heap_[timer.position_] = heap_.back();
  heap_.pop_back();
  if (timer.position_ < heap_.size()) Settle(timer.position_);
}

void Timer::Start(Duration length) {
  SOFTRVT_INVARIANT(length >= Duration(0));
  const Time deadline = clock_.now() + length;
  if (deadline == deadline_) return;
  if (!running()) {
    position_ = clock_.heap_.size();
    clock_.heap_.push_back(this);
  }
  deadline_ = deadline;
  order_ = ++clock_.starts_;
  clock_.Settle(position_);
}

}  // namespace softrvt::rvt
