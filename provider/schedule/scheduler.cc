#include "provider/schedule/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "rvt/invariant.h"

namespace softrvt::provider {

Scheduler::Lock::Lock(Scheduler& scheduler) : scheduler_(&scheduler) {
  SOFTRVT_INVARIANT(!scheduler.inherited_);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  scheduler.Acquire();
  scheduler.Tick();
}

void Scheduler::Lock::Release() {
  Scheduler* const scheduler = std::exchange(scheduler_, nullptr);
  if (!scheduler) return;
  scheduler->Reschedule();
  scheduler->mutex_.unlock();
  pthread_setcancelstate(cancel_state_, nullptr);
  deferred_signals_.reset();
  scheduler->OnReleased();
}

void Scheduler::Acquire() {
  if (mutex_.try_lock()) return;
  ++waiters_;
  mutex_.lock();
  --waiters_;
}

void Scheduler::Tick() {
  now_ = Now();
  for (Task* task : tasks_) task->SetTime(now_);
}

bool Scheduler::PumpAll(const Task* except) {
  bool traffic = false;
  for (Task* task : tasks_) traffic |= task != except && task->Pump();
  return traffic;
}

rvt::Time Scheduler::NextDeadline() const {
  rvt::Time deadline = rvt::kNever;
  for (const Task* task : tasks_) deadline = std::min(deadline, task->NextDeadline());
  return deadline;
}

}  // namespace softrvt::provider
