#include "replay/launcher/watchdog.h"

#include <algorithm>
#include <csignal>
#include <ctime>
#include <fstream>
#include <utility>

#include "absl/strings/str_format.h"

namespace softrvt::replay {

using namespace std::chrono_literals;

Watchdog::Clock::duration Watchdog::Look(Thread& holder) {
  const Clock::time_point now = Clock::now();
  if (const uint64_t spins = job_.spins_found; std::exchange(spins_, spins) != spins) {
    last_spin_ = now;
  }
  // A program that has just spun will do so again, and each spin lasts until the next look.
  const Clock::duration shortest = now - last_spin_ < 20ms ? 50us : 2ms;
  if (const uint64_t activity = job_.activity; std::exchange(activity_, activity) != activity) {
    quiet_since_ = now;
    switches_.clear();
    return shortest;
  }
  // Probes slow a long computation, so they become rare.
  const Clock::duration pause =
      std::clamp<Clock::duration>((now - quiet_since_) / 4, shortest, 100ms);
  const Process& process = job_.processes[holder.process];
  if (now - last_poke_ >= pause && !holder.execing && !process.doomed && IsBusy(process, holder) &&
      !holder.poked.exchange(true)) {
    tgkill(process.pid, holder.tid, kPokeSignal);
    last_poke_ = now;
  }
  return std::min<Clock::duration>(pause, 10ms);
}

// A thread that a debugger holds or steps is quiet too, and a probe would get in the way. Each of
// its stops counts as a voluntary switch, so a busy thread is one that has computed for a while
// without any. That it is runnable says nothing: it may be waiting for a core.
bool Watchdog::IsBusy(const Process& process, const Thread& thread) {
  if (!job_.debuggable) return true;
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(process.pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    return false;
  }
  const Clock::duration used = time.tv_sec * 1s + time.tv_nsec * 1ns;
  std::ifstream status(absl::StrFormat("/proc/%d/task/%d/status", process.pid, thread.tid));
  bool running = false;
  for (std::string line; std::getline(status, line);) {
    running |= line.starts_with("State:\tR");
    if (!line.starts_with("voluntary_ctxt_switches")) continue;
    if (std::exchange(switches_, line) != line) used_at_switch_ = used;
    return running && used - used_at_switch_ >= 2ms;
  }
  return false;
}

}  // namespace softrvt::replay
