// Hands out QPNs in blocks of 256, each named after the port that serves it.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <set>

#include "rvt/types.h"

namespace softrvt::provider {

class QpnAllocator {
 public:
  // Whether the block's QPNs are ordinary ones, and not yet taken.
  bool CanUse(uint16_t block) const;
  // `first` says where in the block to start.
  void AddBlock(uint16_t block, uint64_t first);
  // If so, a freed QPN would come round again before its old packets had died.
  bool runs_low() const;

  std::optional<rvt::Qpn> Allocate();
  void Free(rvt::Qpn qpn);  // it is reused last

 private:
  std::set<uint16_t> blocks_;
  std::deque<rvt::Qpn> free_;
};

}  // namespace softrvt::provider
