// What every fuzz target shares. scripts/fuzz runs them, and the tests replay their corpora.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "rvt/types.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace softrvt::fuzz {

inline void Check(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

inline std::string_view TextOf(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Turns the fuzzer's bytes into choices. Once they run out, every choice is the first.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(data, size) {}

  bool empty() const { return rest_.empty(); }
  rvt::Bytes Take(size_t count) {
    const rvt::Bytes taken = rest_.first(std::min(count, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  template <typename Integer>
  Integer Number() {
    uint64_t value = 0;
    for (const uint8_t byte : Take(sizeof(Integer))) value = value << 8 | byte;
    return static_cast<Integer>(value);
  }
  size_t Below(size_t limit) {
    return (limit <= 256 ? Number<uint8_t>() : Number<uint16_t>()) % limit;
  }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  rvt::Bytes rest_;
};

}  // namespace softrvt::fuzz
