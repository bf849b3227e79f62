#pragma once

#include <compare>
#include <cstdint>

#include "rvt/wire/header.h"

namespace softrvt::rvt {

// A 24-bit sequence number, unwrapped to 64 bits so that old ones never alias new ones (RC-11).
template <typename Tag>
class Sequence {
 public:
  constexpr Sequence() = default;
  constexpr explicit Sequence(int64_t value) : value_(value) {}

  constexpr uint32_t wire() const { return value_ & kMask24; }

  // The number closest to this one that looks like `wire` in a packet (RC-08).
  constexpr Sequence Nearest(uint32_t wire) const {
    return *this + (static_cast<int32_t>((wire - this->wire()) << 8) >> 8);
  }

  constexpr Sequence operator+(int64_t count) const { return Sequence(value_ + count); }
  constexpr Sequence operator-(int64_t count) const { return Sequence(value_ - count); }
  constexpr int64_t operator-(Sequence other) const { return value_ - other.value_; }
  constexpr Sequence& operator+=(int64_t count) { return *this = *this + count; }
  friend constexpr auto operator<=>(Sequence, Sequence) = default;

 private:
  int64_t value_ = 0;
};

using Psn = Sequence<struct PsnTag>;
using Msn = Sequence<struct MsnTag>;  // also the SSN, which counts the same messages

}  // namespace softrvt::rvt
