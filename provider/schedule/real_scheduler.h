// The kernel's clock and randomness, and a progress thread. A thread of the program that polls an
// empty CQ pumps the devices itself, while the progress thread naps. When polling stops, the
// progress thread waits for their descriptors and their next deadline.
#pragma once

#include "provider/schedule/backoff.h"
#include "provider/schedule/coalescer.h"
#include "provider/schedule/poll_watch.h"
#include "provider/schedule/progress_thread.h"
#include "provider/schedule/scheduler.h"

namespace softrvt::provider {

class RealScheduler final : public Scheduler {
 public:
  rvt::Time Now() override;
  uint64_t Random() override;
  int Serve() override;
  void OnDescriptorsChanged() override { thread_.Wake(); }
  int Watch(int descriptor, Trigger trigger, std::function<void()> on_readable) override;
  bool MayHoldRequests(size_t count) override;
  bool MayHoldAck() override;
  void OnEmptyCq() override { coalescer_.OnEmptyPoll(); }
  void AfterPoll(Poll outcome, Lock& lock) override;
  void HandOver() override;

 private:
  void Reschedule() override;
  Wait TakeTurn();
  Wait ForTasks(rvt::Duration timeout) const;
  void StepAside(Lock& lock);
  void LetWaitersIn() const;

  ProgressThread thread_;
  bool thread_napping_ = false;
  rvt::Time thread_deadline_ = rvt::kNever;  // when it wakes by itself, unless it is napping
  Coalescer coalescer_;
  PollWatch poll_watch_;
  Backoff backoff_;
};

}  // namespace softrvt::provider
