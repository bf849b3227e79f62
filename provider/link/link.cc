#include "provider/link/link.h"

#include <sys/random.h>

namespace softrvt::provider {

rvt::Time Link::Now() { return rvt::Time(std::chrono::steady_clock::now().time_since_epoch()); }

uint64_t Link::Random() {
  uint64_t value = 0;
  if (getrandom(&value, sizeof value, 0) == sizeof value) return value;
  // A seccomp filter may forbid the call. Keys are then guessable, but still distinct.
  return Now().time_since_epoch().count() * 0x9e3779b97f4a7c15;
}

}  // namespace softrvt::provider
