// Who runs when. A scheduler owns a process's time, its randomness, the one lock over its devices,
// and every wait. One is real and one is virtual; tests bring their own.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "provider/shim/deferred_signals.h"
#include "rvt/types.h"

namespace softrvt::provider {

// What a scheduler runs: a device, for one. It is called with the lock held.
class Task {
 public:
  virtual void SetTime(rvt::Time) {}
  // Does a bounded amount of what is due, without waiting. True if there was traffic.
  virtual bool Pump() = 0;
  virtual rvt::Time NextDeadline() const = 0;    // not in the future, if work is left over
  virtual void PrepareToWait() {}                // on this:
  virtual int descriptor() const { return -1; }  // polls readable while Pump has input

 protected:
  ~Task() = default;
};

class Scheduler {
 public:
  // Taking it tells the tasks the time. Releasing it sends nothing, but sees to it that they are
  // pumped by their deadlines. It is not recursive, and its holder cannot be cancelled or
  // interrupted by a signal handler.
  class Lock {
   public:
    explicit Lock(Scheduler& scheduler);
    Lock(const Lock&) = delete;
    ~Lock() { Release(); }
    void Release();

   private:
    std::optional<shim::DeferredSignals> deferred_signals_{std::in_place};
    Scheduler* scheduler_;
    int cancel_state_ = 0;
  };

  enum class Poll {
    kCompletions,  // the program has something to do
    kTraffic,      // it has not, but packets moved
    kIdle,
  };
  enum class Trigger { kLevel, kEdge };

  virtual ~Scheduler() = default;

  // True in a forked child for its parent's scheduler, whose tasks must then be left alone.
  bool inherited() const { return inherited_; }

  // The rest need the lock.
  virtual rvt::Time Now() = 0;
  virtual uint64_t Random() = 0;

  void Add(Task& task) { tasks_.push_back(&task); }
  bool PumpAll(const Task* except = nullptr);  // true if any had traffic
  rvt::Time NextDeadline() const;

  // Has the tasks pumped from now on, whatever the program does. Returns 0 or an errno.
  virtual int Serve() = 0;
  virtual void OnDescriptorsChanged() {}
  // Calls `on_readable`, with the lock held, when `descriptor` is. Returns 0 or an errno.
  virtual int Watch(int descriptor, Trigger trigger, std::function<void()> on_readable) = 0;

  // Whether what a device has to send may wait for more, which would share its system call. A
  // scheduler that agrees must still pump soon.
  virtual bool MayHoldRequests(size_t /*count*/) { return false; }
  virtual bool MayHoldAck() { return false; }

  // A poll found its CQ empty, and is about to pump the tasks itself.
  virtual void OnEmptyCq() {}
  // Ends every poll. It may release `lock`, to let others run before the program polls again.
  virtual void AfterPoll(Poll outcome, Lock& lock) = 0;
  // The program is about to block, and will pump nothing meanwhile.
  virtual void HandOver() {}

 protected:
  // The lock is about to be released, and NextDeadline() may have come nearer.
  virtual void Reschedule() {}
  // And now it has been, so the thread may be kept waiting.
  virtual void OnReleased() {}

  const std::vector<Task*>& tasks() const { return tasks_; }
  rvt::Time now() const { return now_; }  // as the tasks last heard it
  void Tick();                            // tells them again
  bool contended() const { return waiters_ > 0; }

 private:
  friend class Process;  // for fork and exit, which take the mutex bare

  void Acquire();

  std::mutex mutex_;
  std::atomic<int> waiters_ = 0;
  std::vector<Task*> tasks_;
  rvt::Time now_;
  bool inherited_ = false;
};

}  // namespace softrvt::provider
