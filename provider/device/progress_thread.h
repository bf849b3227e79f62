// The thread that serves the device while the program does not.
#pragma once

#include <poll.h>

#include <array>
#include <functional>

#include "provider/device/component.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {

// Sleeps until a descriptor is ready, and returns true, or until `timeout` has passed. It is not a
// cancellation point.
bool WaitForInput(std::span<pollfd> descriptors, rvt::Duration timeout);

class ProgressThread {
 public:
  // What to wait for before the next turn.
  struct Plan {
    std::array<int, 2> descriptors = {-1, -1};
    rvt::Duration timeout = rvt::Duration::max();
  };

  bool started() const { return wake_.valid(); }
  // Calls `turn` over and over until the process ends. Returns 0 or an errno.
  int Start(std::function<Plan()> turn);

  // The rest need the process's lock.
  void Wake();
  int Watch(int descriptor, Component& component);
  void BeginTurn();  // takes back any Wake, and serves the watched descriptors
  // A nap ends one to two kNap after it was begun or last prolonged. The poller puts the alarm off
  // because that costs it far less than a thread that wakes, on its core, to look.
  Plan BeginNap(rvt::Time now);
  void ProlongNap(rvt::Time now);

 private:
  void Run();
  void SetAlarm(rvt::Time now);

  std::function<Plan()> turn_;
  shim::PrivateFd wake_;
  shim::PrivateFd watched_;  // an epoll set
  shim::PrivateFd alarm_;
  rvt::Time alarm_set_;
  bool woken_ = false;
  bool watched_ready_ = false;
};

}  // namespace softrvt::provider
