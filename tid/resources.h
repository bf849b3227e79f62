// What the QPs of one engine share: hfi1's receive context, with its flows and TID entries.
#pragma once

#include <vector>

#include "rvt/core/budget.h"
#include "tid/config.h"

namespace softrvt::tid {

// A pool of numbered things. The holder of a lease draws as many numbers as it has units.
class NumberPool : public rvt::Pool {
 public:
  explicit NumberPool(uint32_t count) : Pool(count) {
    while (count > 0) free_.push_back(--count);
  }

  uint16_t Draw() {
    const uint16_t number = free_.back();
    free_.pop_back();
    return number;
  }
  void PutBack(uint16_t number) { free_.push_back(number); }

 private:
  std::vector<uint16_t> free_;
};

struct Resources {
  const Config config;
  NumberPool flows{config.flows};
  NumberPool entries{config.entries};
  rvt::DestinationBudgets write_turns{kMaxFlows};  // TID-105
};

}  // namespace softrvt::tid
