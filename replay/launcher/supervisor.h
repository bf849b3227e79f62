// The process that outlives all of a job's. It takes the token for whatever no guest can do:
// deaths, timers, limits, signals from outside, and the verdict when nothing can run.
#pragma once

#include "replay/launcher/launch.h"

namespace softrvt::replay {

inline constexpr int kForTheProgram = 0x50524f47;  // the value of a signal that is to be passed on

struct Surroundings {
  pid_t launcher = 0;  // the PID that the user knows
  int proc = -1;       // /proc, as the user sees it
  int lifeline = -1;   // a pipe that closes if the launcher dies
};

// Returns a wait status, when no process of the job is left. All signals must be blocked.
int Supervise(Job& job, const Options& options, const Surroundings& outside, pid_t program);

}  // namespace softrvt::replay
