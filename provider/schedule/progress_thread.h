// The thread that serves the devices while the program does not.
#pragma once

#include <poll.h>

#include <array>
#include <functional>

#include "provider/schedule/scheduler.h"
#include "provider/schedule/watch_set.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {

// A sleep until one of a few descriptors is readable, or the time is up.
class Wait {
 public:
  static constexpr rvt::Duration kEndless = rvt::Duration::max();

  explicit Wait(rvt::Duration timeout = kEndless) : timeout_(timeout) {}
  void Add(int descriptor);  // -1 adds nothing
  // True if a descriptor ended it. It is not a cancellation point.
  bool Run(rvt::Duration limit = kEndless);
  bool Found(int descriptor) const;

 private:
  rvt::Duration timeout_;
  std::array<pollfd, 24> inputs_;  // one for each device, and the thread's own
  size_t count_ = 0;
};

class ProgressThread {
 public:
  bool started() const { return wake_.valid(); }
  // Takes a turn, waits as the turn says, and so on until the process ends. Returns 0 or an errno.
  int Start(std::function<Wait()> turn);

  // The rest need the scheduler's lock.
  void Wake();
  int Watch(int descriptor, Scheduler::Trigger trigger, std::function<void()> on_readable);
  void BeginTurn();  // takes back any Wake, and serves the watched descriptors
  // A nap ends one to two kNap after it was begun or last prolonged. The poller puts the alarm off
  // because that costs it far less than a thread that wakes, on its core, to look.
  Wait BeginNap(rvt::Time now);
  void ProlongNap(rvt::Time now);

 private:
  void Run();
  void SetAlarm(rvt::Time now);

  std::function<Wait()> turn_;
  shim::PrivateFd wake_;
  WatchSet watched_;
  shim::PrivateFd alarm_;
  rvt::Time alarm_set_;
  bool woken_ = false;
  bool watched_ready_ = false;
};

}  // namespace softrvt::provider
