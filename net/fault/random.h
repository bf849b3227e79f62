// Randomness that is the same with every compiler and library, unlike <random>'s distributions.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace softrvt::net {

// SplitMix64.
class Random {
 public:
  explicit constexpr Random(uint64_t seed) : state_(seed) {}

  // A generator that depends on all of `parts`, and on their order.
  static constexpr Random From(std::initializer_list<uint64_t> parts) {
    uint64_t state = 0;
    for (const uint64_t part : parts) state = Random(state ^ part).Next();
    return Random(state);
  }

  constexpr uint64_t Next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  constexpr uint64_t Below(uint64_t limit) { return Next() % limit; }
  constexpr uint64_t Between(uint64_t low, uint64_t high) { return low + Below(high - low + 1); }
  constexpr bool Chance(double probability) {
    return static_cast<double>(Next() >> 11) * 0x1p-53 < probability;
  }
  template <typename T>
  constexpr T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  uint64_t state_;
};

}  // namespace softrvt::net
