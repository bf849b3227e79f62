#pragma once

#include <cstdint>
#include <functional>

namespace softrvt::sim {

// Calls `task(0)` to `task(last)` on `jobs` threads, starting them in order. Once one returns
// false no more are started, but every earlier one still runs: the first failure is always found.
void RunInOrder(uint64_t last, unsigned jobs, const std::function<bool(uint64_t)>& task);

}  // namespace softrvt::sim
