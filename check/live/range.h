#pragma once

#include <algorithm>
#include <cstdint>

namespace softrvt::check {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool contains(uint64_t address) const { return begin <= address && address < end; }
  Range Within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

}  // namespace softrvt::check
