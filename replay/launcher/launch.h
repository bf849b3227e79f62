// Runs a program and all that it starts in virtual time.
//
//   the caller -- the supervisor, PID 1 of the job's namespaces -- the program -- ...
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <string>

#include "replay/job/job.h"

namespace softrvt::replay {

inline constexpr int kExitDeadlock = 67;
inline constexpr int kExitTimeout = 124;  // as timeout(1)

// Warnings that have been given, in memory that forks share, so that a sweep gives each once.
class Warnings {
 public:
  Warnings();  // they go to the standard error of this moment
  Warnings(const Warnings&) = delete;
  ~Warnings();

  void Give(int topic, const std::string& text) const;

 private:
  std::atomic<uint64_t>* given_;
  int output_;
};

struct Options {
  uint64_t seed = 0;
  Nanos timeout = kNever;
  Nanos pause_at = kNever;
  int slot = -1;                 // among jobs that run side by side, which get different processors
  bool private_network = false;  // the caller has entered one, with the rights of its root
  bool program_is_unreachable = false;  // by LD_PRELOAD
  std::string guest_library;
  std::string gdb_script;
  const Warnings* warnings = nullptr;
  // Called now and then while nothing of the job runs, and no later than the time that it returns.
  std::function<Nanos(Nanos now)> update = [](Nanos) { return kNever; };
};

// Runs the job whose first process calls `execute`, which must not return, and ends this process as
// that one ended. Signals from this process's parent go to the program. It must have one thread.
[[noreturn]] void RunJob(const Options& options, const std::function<void()>& execute);

}  // namespace softrvt::replay
