// The memory that READs and atomics will fill, until the program knows that they have.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "check/live/range.h"
#include "rvt/types.h"

namespace softrvt::check {

class ReadTargets {
 public:
  // Ranges may overlap freely.
  void Add(rvt::WorkId id, Range range) {
    uint64_t& end = ends_[{range.begin, id}];
    end = std::max(end, range.end);
    longest_ = std::max(longest_, range.size());
  }

  void Remove(rvt::WorkId id, Range range) {
    ends_.erase({range.begin, id});
    if (ends_.empty()) longest_ = 0;
  }

  // Calls `visit(id, overlap)` for the targets that overlap `range`, until it returns false.
  template <typename Visit>
  void ForEachIn(Range range, Visit visit) const {
    const uint64_t earliest = range.begin - std::min(range.begin, longest_);
    for (auto it = ends_.lower_bound({earliest, {}});
         it != ends_.end() && it->first.first < range.end; ++it) {
      const Range overlap = range.Within({it->first.first, it->second});
      if (!overlap.empty() && !visit(it->first.second, overlap)) return;
    }
  }

 private:
  std::map<std::pair<uint64_t, rvt::WorkId>, uint64_t> ends_;
  uint64_t longest_ = 0;
};

}  // namespace softrvt::check
