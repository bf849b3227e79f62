#include "rvt/wire/crc32.h"

#include <isa-l/crc.h>

#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace softrvt::rvt {
namespace {

uint32_t CopyThenCrc32(uint32_t crc, const uint8_t* from, MutableBytes into) {
  if (into.empty()) return crc;
  std::memcpy(into.data(), from, into.size());
  return crc32_gzip_refl(crc, into.data(), into.size());
}

#if defined(__x86_64__)
// ISA-L cannot copy as it sums, and without AVX-512 it multiplies only 128 bits at a time. So where
// the CPU multiplies more, a long input is first folded down to one stride with the same CRC, and
// ISA-L does the rest.
constexpr size_t kLanes = 4;
constexpr size_t kShortestFold = 512;

bool CanFold(size_t bytes) {
  return bytes >= kShortestFold && __builtin_cpu_supports("vpclmulqdq") &&
         __builtin_cpu_supports("avx2");
}

// What moves each half of a 128-bit block on by a stride.
template <size_t kLaneBytes, int kHalf>
constexpr int64_t kFactor =
    int64_t{polynomial::Power(polynomial::kX, 8 * kLanes * kLaneBytes + 32 - 64 * kHalf)} << 1;

// The empty asm forbids a second load, which might see other bytes than were copied.
[[gnu::target("avx2,vpclmulqdq")]] void FoldIn(__m256i& lane, const uint8_t* from, uint8_t* copy) {
  constexpr int64_t kLow = kFactor<32, 0>, kHigh = kFactor<32, 1>;
  const __m256i factors = {kLow, kHigh, kLow, kHigh};
  __m256i next = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
  asm("" : "+x"(next));
  if (copy != nullptr) std::memcpy(copy, &next, sizeof next);
  lane = _mm256_clmulepi64_epi128(lane, factors, 0x00) ^
         _mm256_clmulepi64_epi128(lane, factors, 0x11) ^ next;
}

[[gnu::target("avx512f,vpclmulqdq")]] void FoldIn(__m512i& lane, const uint8_t* from,
                                                  uint8_t* copy) {
  constexpr int64_t kLow = kFactor<64, 0>, kHigh = kFactor<64, 1>;
  const __m512i factors = {kLow, kHigh, kLow, kHigh, kLow, kHigh, kLow, kHigh};
  __m512i next = _mm512_loadu_si512(from);
  asm("" : "+v"(next));
  if (copy != nullptr) std::memcpy(copy, &next, sizeof next);
  lane = _mm512_clmulepi64_epi128(lane, factors, 0x00) ^
         _mm512_clmulepi64_epi128(lane, factors, 0x11) ^ next;
}

// `copy` may be null. `lanes` start as zeros.
template <typename Vector>
uint32_t Fold(Vector (&lanes)[kLanes], uint32_t crc, Bytes bytes, uint8_t* copy) {
  const size_t odd = bytes.size() % sizeof lanes;
  if (odd > 0) {
    crc = copy != nullptr ? CopyThenCrc32(crc, bytes.data(), {copy, odd})
                          : crc32_gzip_refl(crc, bytes.data(), odd);
  }
  const auto fold_stride = [&](size_t at) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanes; ++i, at += sizeof(Vector)) {
      FoldIn(lanes[i], &bytes[at], copy != nullptr ? copy + at : nullptr);
    }
  };
  fold_stride(odd);
  lanes[0] ^= Vector{~crc};
  for (size_t at = odd + sizeof lanes; at < bytes.size(); at += sizeof lanes) fold_stride(at);
  const Vector folded[] = {lanes[0], lanes[1], lanes[2], lanes[3]};
  return crc32_gzip_refl(~0U, reinterpret_cast<const uint8_t*>(folded), sizeof folded);
}

[[gnu::flatten, gnu::target("avx2,vpclmulqdq")]] uint32_t Fold256(uint32_t crc, Bytes bytes,
                                                                  uint8_t* copy) {
  __m256i lanes[kLanes] = {};
  return Fold(lanes, crc, bytes, copy);
}

[[gnu::flatten, gnu::target("avx512f,vpclmulqdq")]] uint32_t Fold512(uint32_t crc, Bytes bytes,
                                                                     uint8_t* copy) {
  __m512i lanes[kLanes] = {};
  return Fold(lanes, crc, bytes, copy);
}
#endif

}  // namespace

uint32_t Crc32(uint32_t crc, Bytes bytes) {
#if defined(__x86_64__)
  if (CanFold(bytes.size()) && !__builtin_cpu_supports("avx512f")) {
    return Fold256(crc, bytes, nullptr);
  }
#endif
  return crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

uint32_t CopyWithCrc32(uint32_t crc, const uint8_t* from, MutableBytes into) {
#if defined(__x86_64__)
  if (CanFold(into.size())) {
    const auto fold = __builtin_cpu_supports("avx512f") ? Fold512 : Fold256;
    return fold(crc, {from, into.size()}, into.data());
  }
#endif
  return CopyThenCrc32(crc, from, into);
}

}  // namespace softrvt::rvt
