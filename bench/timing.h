#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace softrvt::bench {

// Things that are compared take this many short turns, so that both see the same machine.
inline constexpr size_t kTurns = 31;
inline constexpr size_t kPings = 1000;  // in a turn

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace softrvt::bench
