// The thread that serves the device while the program does not.
#pragma once

#include <poll.h>

#include <array>
#include <atomic>
#include <functional>

#include "provider/runtime/component.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {

// Sleeps until a descriptor is ready, and returns true, or until `timeout` has passed. It is not a
// cancellation point.
bool WaitForInput(std::span<pollfd> descriptors, rvt::Duration timeout);

class ProgressThread {
 public:
  // What to wait for before the next turn.
  struct Plan {
    bool nap = false;  // only for polling to stop
    std::array<int, 2> descriptors = {-1, -1};
    rvt::Duration timeout = rvt::Duration::max();
  };

  bool started() const { return wake_.valid(); }
  // Calls `turn` over and over until the process ends. Returns 0 or an errno.
  int Start(std::function<Plan()> turn);

  // The rest need the runtime's lock.
  void Wake();
  int Watch(int descriptor, Component& component);
  void BeginTurn();  // takes back any Wake, and serves the watched descriptors
  void NotePoll() { polls_.store(polls() + 1, std::memory_order_relaxed); }

 private:
  uint64_t polls() const { return polls_.load(std::memory_order_relaxed); }
  void Run();
  bool Sleep(std::array<int, 2> descriptors, rvt::Duration timeout);

  std::function<Plan()> turn_;
  shim::PrivateFd wake_;
  shim::PrivateFd watched_;  // an epoll set
  std::atomic<uint64_t> polls_ = 0;
  bool woken_ = false;
  bool watched_ready_ = false;
};

}  // namespace softrvt::provider
