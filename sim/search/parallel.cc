#include "sim/search/parallel.h"

#include <atomic>
#include <thread>
#include <vector>

namespace softrvt::sim {

void RunInOrder(uint64_t last, unsigned jobs, const std::function<bool(uint64_t)>& task) {
  std::atomic<uint64_t> next = 0;
  std::atomic<bool> stopped = false;
  const auto work = [&] {
    for (uint64_t index; !stopped && (index = next++) <= last;) {
      if (!task(index)) stopped = true;
    }
  };
  std::vector<std::jthread> others;
  for (unsigned i = 1; i < jobs; ++i) others.emplace_back(work);
  work();
}

}  // namespace softrvt::sim
