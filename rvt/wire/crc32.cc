#include "rvt/wire/crc32.h"

#include <isa-l/crc.h>

#include <array>
#include <bit>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "rvt/wire/bytes.h"
#include "rvt/wire/crc32_method.h"

namespace softrvt::rvt {
namespace {

uint32_t CopyThenCrc32(uint32_t crc, const uint8_t* from, MutableBytes into) {
  if (into.empty()) return crc;
  std::memcpy(into.data(), from, into.size());
  return crc32_gzip_refl(crc, into.data(), into.size());
}

#if defined(__x86_64__)
// ISA-L cannot copy as it sums, cannot multiply 256 bits at a time, and is slow to
// start and finish. So where the CPU allows, it gets only what is left over from whole strides.
constexpr size_t kLongBytes = 512;
constexpr size_t kShortBytes = 192;  // the masked headers and less than a stride

bool CanMultiply(CrcMethod most) {
  return most >= CrcMethod::kFold128 && __builtin_cpu_supports("pclmul") &&
         __builtin_cpu_supports("avx2");
}

bool CanFold(CrcMethod most, size_t bytes) {
  return (bytes >= kLongBytes || (bytes > 0 && bytes % kCrcStrideBytes == 0)) && CanMultiply(most);
}

// For each half of each 128-bit block in a stride, what moves it on by `distance(block)` bytes.
template <size_t kStride>
consteval auto Factors(auto distance) {
  std::array<uint64_t, kStride / 8> factors{};
  for (size_t half = 0; half < factors.size(); ++half) {
    const size_t bits = 8 * distance(half / 2) + 32 - 64 * (half % 2);
    factors[half] = uint64_t{polynomial::Power(polynomial::kX, bits)} << 1;
  }
  return factors;
}

[[gnu::target("avx2,pclmul")]] void MoveOn(__m128i& lane, const uint64_t* factors) {
  const __m128i by = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(factors));
  lane = _mm_clmulepi64_si128(lane, by, 0x00) ^ _mm_clmulepi64_si128(lane, by, 0x11);
}

[[gnu::target("avx2,vpclmulqdq")]] void MoveOn(__m256i& lane, const uint64_t* factors) {
  const __m256i by = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(factors));
  lane = _mm256_clmulepi64_epi128(lane, by, 0x00) ^ _mm256_clmulepi64_epi128(lane, by, 0x11);
}

[[gnu::target("avx512f,vpclmulqdq")]] void MoveOn(__m512i& lane, const uint64_t* factors) {
  const __m512i by = _mm512_loadu_si512(factors);
  lane = _mm512_clmulepi64_epi128(lane, by, 0x00) ^ _mm512_clmulepi64_epi128(lane, by, 0x11);
}

// The empty asm forbids a second load, which might see other bytes than were copied.
[[gnu::target("avx2")]] void AddIn(__m128i& lane, const uint8_t* from, uint8_t* copy) {
  __m128i next = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
  asm("" : "+x"(next));
  if (copy != nullptr) std::memcpy(copy, &next, sizeof next);
  lane ^= next;
}

[[gnu::target("avx2")]] void AddIn(__m256i& lane, const uint8_t* from, uint8_t* copy) {
  __m256i next = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
  asm("" : "+x"(next));
  if (copy != nullptr) std::memcpy(copy, &next, sizeof next);
  lane ^= next;
}

[[gnu::target("avx512f")]] void AddIn(__m512i& lane, const uint8_t* from, uint8_t* copy) {
  __m512i next = _mm512_loadu_si512(from);
  asm("" : "+v"(next));
  if (copy != nullptr) std::memcpy(copy, &next, sizeof next);
  lane ^= next;
}

// Reduces 96 bits to a CRC, by adding the multiple of the polynomial that clears the first 64.
[[gnu::target("avx2,pclmul")]] uint32_t Reduce(__m128i sum) {
  constexpr uint64_t kPolynomial = uint64_t{polynomial::kModulus} << 1 | 1;
  constexpr uint64_t kInverse = [] {  // modulo 2^64, without carries
    uint64_t inverse = 0;
    for (uint64_t rest = 1; rest != 0; rest ^= kPolynomial << std::countr_zero(rest)) {
      inverse |= uint64_t{1} << std::countr_zero(rest);
    }
    return inverse;
  }();
  const __m128i constants = {static_cast<int64_t>(kInverse), int64_t{kPolynomial}};
  const __m128i multiple = _mm_clmulepi64_si128(sum, constants, 0x00);
  return ~_mm_extract_epi32(sum ^ _mm_clmulepi64_si128(multiple, constants, 0x10), 2);
}

[[gnu::target("avx2,pclmul")]] __m128i Moved(uint64_t word, const uint64_t* factor) {
  const __m128i by = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(factor));
  return _mm_clmulepi64_si128(_mm_cvtsi64_si128(static_cast<int64_t>(word)), by, 0x00);
}

// `factor` is the first word's, and there is one before it for every four bytes.
[[gnu::target("avx2,pclmul")]] __m128i SumOfMoved(Bytes bytes, const uint64_t* factor) {
  __m128i sum = {};
  for (; bytes.size() >= 16; bytes = bytes.subspan(16), factor -= 4) {
    sum ^= Moved(LoadNative<uint64_t>(&bytes[0]), factor) ^
           Moved(LoadNative<uint64_t>(&bytes[8]), factor - 2);
  }
  if (bytes.size() >= 8) sum ^= Moved(LoadNative<uint64_t>(bytes.data()), factor);
  if (bytes.size() % 8 != 0)
    sum ^= Moved(LoadNative<uint32_t>(bytes.last(4).data()), factor - bytes.size() / 8 * 2);
  return sum;
}

// Moves each word straight to the end. A wider load would have to wait for the stores that have
// just written a header.
[[gnu::flatten, gnu::target("avx2,pclmul")]] uint32_t SumWords(uint32_t crc, Bytes first,
                                                               Bytes second) {
  // By the 4-byte steps from a word's start to the end. Moved() loads one more than it uses.
  static constexpr auto kToEnd = [] {
    std::array<uint64_t, kShortBytes / 4 + 2> factors{};
    for (size_t steps = 1; steps < factors.size(); ++steps)
      factors[steps] = uint64_t{polynomial::Power(polynomial::kX, 32 * (steps - 1))} << 1;
    return factors;
  }();
  const uint64_t* const middle = &kToEnd[second.size() / 4];
  const uint64_t* const start = middle + first.size() / 4;
  return Reduce(Moved(~crc, start) ^ SumOfMoved(first, start) ^ SumOfMoved(second, middle));
}

// `copy` may be null. `lanes` start as zeros.
template <typename Vector, size_t kLanes>
uint32_t Fold(Vector (&lanes)[kLanes], uint32_t crc, Bytes bytes, uint8_t* copy) {
  constexpr size_t kStride = sizeof lanes, kBlock = sizeof(__m128i);
  static constexpr auto kByStride = Factors<kStride>([](size_t) { return kStride; });
  // All to one place, eight bytes past the last block, which is where Reduce expects them.
  static constexpr auto kToEnd =
      Factors<kStride>([](size_t block) { return kStride - (block + 1) * kBlock + 8; });

  const size_t odd = bytes.size() % kStride;
  if (odd > 0) {
    crc = copy != nullptr ? CopyThenCrc32(crc, bytes.data(), {copy, odd})
                          : crc32_gzip_refl(crc, bytes.data(), odd);
  }
  const auto add_stride = [&](size_t at, bool first) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kLanes; ++i, at += sizeof(Vector)) {
      if (!first) MoveOn(lanes[i], kByStride.data());
      AddIn(lanes[i], &bytes[at], copy != nullptr ? copy + at : nullptr);
    }
  };
  add_stride(odd, true);
  lanes[0] ^= Vector{~crc};
  for (size_t at = odd + kStride; at < bytes.size(); at += kStride) add_stride(at, false);

#pragma GCC unroll 8
  for (size_t i = 0; i < kLanes; ++i) MoveOn(lanes[i], &kToEnd[i * sizeof(Vector) / 8]);
  Vector all = {};
#pragma GCC unroll 8
  for (const Vector& lane : lanes) all ^= lane;
  __m128i blocks[sizeof all / kBlock], sum = {};
  std::memcpy(blocks, &all, sizeof all);
#pragma GCC unroll 8
  for (const __m128i block : blocks) sum ^= block;
  return Reduce(sum);
}

[[gnu::flatten, gnu::target("avx2,pclmul")]] uint32_t Fold128(uint32_t crc, Bytes bytes,
                                                              uint8_t* copy) {
  __m128i lanes[kCrcStrideBytes / sizeof(__m128i)] = {};
  return Fold(lanes, crc, bytes, copy);
}

[[gnu::flatten, gnu::target("avx2,pclmul,vpclmulqdq")]] uint32_t Fold256(uint32_t crc, Bytes bytes,
                                                                         uint8_t* copy) {
  __m256i lanes[kCrcStrideBytes / sizeof(__m256i)] = {};
  return Fold(lanes, crc, bytes, copy);
}

[[gnu::flatten, gnu::target("avx512f,pclmul,vpclmulqdq")]] uint32_t Fold512(uint32_t crc,
                                                                            Bytes bytes,
                                                                            uint8_t* copy) {
  __m512i lanes[4] = {};
  return Fold(lanes, crc, bytes, copy);
}

auto FastestFold(CrcMethod most, size_t bytes) {
  if (most < CrcMethod::kFold256 || !__builtin_cpu_supports("vpclmulqdq")) return Fold128;
  const bool widest = most >= CrcMethod::kFold512 && __builtin_cpu_supports("avx512f");
  return widest && bytes >= kLongBytes ? Fold512 : Fold256;
}
#endif

}  // namespace

uint32_t Crc32([[maybe_unused]] CrcMethod most, uint32_t crc, Bytes bytes) {
#if defined(__x86_64__)
  if (CanFold(most, bytes.size())) {
    // With nothing to copy, ISA-L is as fast over a long input, at the widths that it has.
    const auto fold = FastestFold(most, bytes.size());
    if (bytes.size() < kLongBytes || fold == Fold256) return fold(crc, bytes, nullptr);
  }
#endif
  return crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

uint32_t Crc32(CrcMethod most, uint32_t crc, Bytes first, Bytes second) {
#if defined(__x86_64__)
  const size_t size = first.size() + second.size();
  if (size > 0 && size <= kShortBytes && (first.size() | second.size()) % 4 == 0 &&
      CanMultiply(most))
    return SumWords(crc, first, second);
#endif
  return Crc32(most, Crc32(most, crc, first), second);
}

uint32_t CopyWithCrc32([[maybe_unused]] CrcMethod most, uint32_t crc, const uint8_t* from,
                       MutableBytes into) {
#if defined(__x86_64__)
  if (CanFold(most, into.size()))
    return FastestFold(most, into.size())(crc, {from, into.size()}, into.data());
#endif
  return CopyThenCrc32(crc, from, into);
}

uint32_t Crc32(uint32_t crc, Bytes bytes) { return Crc32(CrcMethod::kFold512, crc, bytes); }

uint32_t Crc32(uint32_t crc, Bytes first, Bytes second) {
  return Crc32(CrcMethod::kFold512, crc, first, second);
}

uint32_t CopyWithCrc32(uint32_t crc, const uint8_t* from, MutableBytes into) {
  return CopyWithCrc32(CrcMethod::kFold512, crc, from, into);
}

}  // namespace softrvt::rvt
