// Watches a thread that keeps the token without making a call, and pokes it to see if it spins.
#pragma once

#include <chrono>
#include <string>

#include "replay/job/job.h"

namespace softrvt::replay {

class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Watchdog(Job& job) : job_(job) {}

  // Returns how long to wait before the next look.
  Clock::duration Look(Thread& holder);
  Clock::duration quiet_time() const { return Clock::now() - quiet_since_; }

 private:
  bool IsBusy(const Process& process, const Thread& thread);

  Job& job_;
  uint64_t activity_ = 0;
  uint64_t spins_ = 0;
  Clock::time_point quiet_since_ = Clock::now();
  Clock::time_point last_spin_;
  Clock::time_point last_poke_;
  std::string switches_;              // as /proc last showed them
  Clock::duration used_at_switch_{};  // the process's CPU time when they were first seen
};

}  // namespace softrvt::replay
