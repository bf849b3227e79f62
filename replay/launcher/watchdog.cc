#include "replay/launcher/watchdog.h"

#include <algorithm>
#include <csignal>
#include <ctime>
#include <utility>

namespace softrvt::replay {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;

Watchdog::Clock::duration Watchdog::Look(Thread& holder) {
  const Clock::time_point now = Clock::now();
  if (const uint64_t spins = job_.spins_found; std::exchange(spins_, spins) != spins) {
    last_spin_ = now;
  }
  // A program that has just spun will do so again, and each spin lasts until the next look.
  const Clock::duration shortest = now - last_spin_ < 20ms ? 50us : 2ms;
  if (const uint64_t activity = job_.activity; std::exchange(activity_, activity) != activity) {
    quiet_since_ = now;
    processor_time_ = 0;
    return shortest;
  }
  // Probes slow a long computation, so they become rare.
  const Clock::duration pause =
      std::clamp<Clock::duration>((now - quiet_since_) / 4, shortest, 100ms);
  const Process& process = job_.processes[holder.process];
  if (now - last_poke_ >= pause && !holder.execing && !process.doomed && IsBusy(process) &&
      !holder.poked.exchange(true)) {
    tgkill(process.pid, holder.tid, kPokeSignal);
    last_poke_ = now;
  }
  return std::min<Clock::duration>(pause, 10ms);
}

// A thread that a debugger holds or steps is quiet too, and a probe would get in the way.
bool Watchdog::IsBusy(const Process& process) {
  if (!job_.debuggable) return true;
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(process.pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return false;
  const Nanos total = used.tv_sec * kSecond + used.tv_nsec;
  const Nanos before = std::exchange(processor_time_, total);
  return before != 0 && total - before > 25 * kMicrosecond;
}

}  // namespace softrvt::replay
