#include "provider/schedule/real_scheduler.h"

#include <sched.h>
#include <sys/random.h>

#include <algorithm>
#include <utility>

namespace softrvt::provider {
namespace {

constexpr int kMaxPumpsPerTurn = 16;
constexpr int kMaxYieldsToWaiters = 64;

}  // namespace

rvt::Time RealScheduler::Now() {
  return rvt::Time(std::chrono::steady_clock::now().time_since_epoch());
}

uint64_t RealScheduler::Random() {
  uint64_t value = 0;
  if (getrandom(&value, sizeof value, 0) == sizeof value) return value;
  // A seccomp filter may forbid the call. Keys are then guessable, but still distinct.
  return Now().time_since_epoch().count() * 0x9e3779b97f4a7c15;
}

int RealScheduler::Serve() {
  if (thread_.started()) return 0;
  return thread_.Start([this] {
    LetWaitersIn();
    return TakeTurn();
  });
}

int RealScheduler::Watch(int descriptor, Trigger trigger, std::function<void()> on_readable) {
  const int error = Serve();
  return error ? error : thread_.Watch(descriptor, trigger, std::move(on_readable));
}

// Only a napping thread is sure to come by without being woken.
bool RealScheduler::MayHoldRequests(size_t count) {
  return coalescer_.OnPost(now(), count) && thread_napping_;
}

bool RealScheduler::MayHoldAck() { return coalescer_.OnDelivery(now()) && thread_napping_; }

void RealScheduler::AfterPoll(Poll outcome, Lock& lock) {
  poll_watch_.OnPoll(now(), outcome == Poll::kCompletions);
  if (thread_napping_) {
    if (outcome != Poll::kCompletions) thread_.ProlongNap(now());
  } else if (poll_watch_.ThreadMayNap(now())) {
    thread_.Wake();
  }
  if (outcome != Poll::kIdle) return backoff_.OnActivity(now());
  if (thread_.started()) StepAside(lock);
}

void RealScheduler::StepAside(Lock& lock) {
  const rvt::Time before = now();
  switch (backoff_.OnIdlePoll(before)) {
    case Backoff::Step::kSleep: {
      Wait wait = ForTasks(NextDeadline() - before);
      lock.Release();
      wait.Run(kNap / 2);
      return;
    }
    case Backoff::Step::kYield: {
      lock.Release();
      sched_yield();
      const Lock again(*this);
      return backoff_.OnYielded(before, now());
    }
    case Backoff::Step::kSpin:
      lock.Release();
      return LetWaitersIn();
  }
}

// The mutex is not fair: whoever loops on it would take it again before a woken waiter could.
void RealScheduler::LetWaitersIn() const {
  for (int yields = 0; contended() && yields < kMaxYieldsToWaiters; ++yields) sched_yield();
}

void RealScheduler::HandOver() {
  poll_watch_.OnHandOver();
  if (thread_napping_) thread_.Wake();
}

void RealScheduler::Reschedule() {
  if (thread_napping_) return;
  const rvt::Time deadline = NextDeadline();
  if (deadline >= thread_deadline_) return;
  thread_deadline_ = deadline;
  thread_.Wake();
}

Wait RealScheduler::TakeTurn() {
  const Lock lock(*this);
  thread_.BeginTurn();
  bool traffic = PumpAll();
  const bool may_nap = poll_watch_.ThreadMayNap(now());
  if (thread_napping_ && traffic && !may_nap) poll_watch_.OnWorkAfterNap(now());
  thread_napping_ = may_nap;
  if (thread_napping_) return thread_.BeginNap(now());

  // Reading on is cheaper than asking the kernel whether there is more.
  for (int pumps = 1; traffic && !contended() && pumps < kMaxPumpsPerTurn; ++pumps) {
    Tick();
    traffic = PumpAll();
  }

  // Waking for a timer that has since been stopped costs less than being woken for each new one.
  if (thread_deadline_ <= now()) thread_deadline_ = rvt::kNever;
  thread_deadline_ = std::min(thread_deadline_, NextDeadline());
  return ForTasks(thread_deadline_ == rvt::kNever ? Wait::kEndless : thread_deadline_ - Now());
}

Wait RealScheduler::ForTasks(rvt::Duration timeout) const {
  Wait wait(timeout);
  for (Task* task : tasks()) {
    task->PrepareToWait();
    wait.Add(task->descriptor());
  }
  return wait;
}

}  // namespace softrvt::provider
