// The Ethernet CRC-32, and arithmetic modulo its polynomial.
#pragma once

#include "rvt/types.h"

namespace softrvt::rvt {

// Inputs that are a multiple of this long are summed the fastest.
inline constexpr size_t kCrcStrideBytes = 128;

// Continues `crc`, which is 0 at the start, as zlib's crc32 does.
uint32_t Crc32(uint32_t crc, Bytes bytes);

// The same over two pieces, and quicker if they are as short as headers.
uint32_t Crc32(uint32_t crc, Bytes first, Bytes second);

// Fills `into` and continues `crc` over it, in one pass where the CPU allows. The result fits the
// copy even if another thread is changing the source.
uint32_t CopyWithCrc32(uint32_t crc, const uint8_t* from, MutableBytes into);

// A place to fill, and a CRC to continue over it.
struct CrcSlot {
  MutableBytes bytes;
  uint32_t crc;
};

// Polynomials are bit-reflected, as the CRC is: the top bit is x^0.
namespace polynomial {

inline constexpr uint32_t kModulus = 0xedb88320, kOne = 1U << 31, kX = kOne >> 1;
inline constexpr uint32_t kInverseOfX = kModulus << 1 | 1;

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= b & -(a >> 31);
    b = b >> 1 ^ (kModulus & -(b & 1));
  }
  return product;
}

constexpr uint32_t Power(uint32_t base, uint32_t exponent) {
  uint32_t power = kOne;
  for (; exponent != 0; exponent >>= 1, base = Multiply(base, base)) {
    if (exponent & 1) power = Multiply(power, base);
  }
  return power;
}

}  // namespace polynomial
}  // namespace softrvt::rvt
