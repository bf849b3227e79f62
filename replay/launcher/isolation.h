// Gives a job PIDs, ports and addresses that repeat, as far as the system allows.
#pragma once

#include <cstdint>
#include <string>

namespace softrvt::replay {

struct Isolation {
  bool network = false;
  bool pids = false;
  bool addresses = false;
};

// Moves the caller into new namespaces. Its next child becomes PID 1, and must call SettleIn.
Isolation Isolate(bool private_network);
// False, with errno set, if /proc cannot be made to match.
bool SettleIn(const Isolation& isolation, uint64_t seed);

// What may differ between runs of one seed, or "".
std::string DescribeLimits(const Isolation& isolation);

}  // namespace softrvt::replay
