#pragma once

namespace softrvt::replay {

// Forgets this process's timerfds whose descriptors have been closed or replaced.
void DropTimerDescriptors(unsigned first, unsigned last);
// Forgets the timers that do not outlive an exec.
void DropTimersAfterExec();

}  // namespace softrvt::replay
