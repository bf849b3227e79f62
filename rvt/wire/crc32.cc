#include "rvt/wire/crc32.h"

#include <isa-l/crc.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace softrvt::rvt {

#if defined(__x86_64__)
namespace {

// ISA-L multiplies 128 bits at a time unless the CPU has AVX-512. Many that lack it can multiply
// 256, which halves the cost of a full packet. So on those a long input is first folded down to one
// stride with the same CRC, and ISA-L does the rest.
constexpr size_t kLanes = 4;
constexpr size_t kStride = kLanes * sizeof(__m256i);

bool FoldingHelps() {
  return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
         !__builtin_cpu_supports("avx512f");
}

constexpr int64_t FoldFactor(uint32_t bits) {
  return int64_t{polynomial::Power(polynomial::kX, bits)} << 1;
}

[[gnu::target("avx2")]] __m256i Load(Bytes bytes, size_t offset, size_t lane) {
  return _mm256_loadu_si256(
      reinterpret_cast<const __m256i_u*>(&bytes[offset + lane * sizeof(__m256i)]));
}

// `bytes` is a whole number of strides.
[[gnu::target("avx2,vpclmulqdq")]] uint32_t FoldedCrc32(uint32_t crc, Bytes bytes) {
  constexpr int64_t kLow = FoldFactor(8 * kStride + 32), kHigh = FoldFactor(8 * kStride - 32);
  const __m256i factors = _mm256_set_epi64x(kHigh, kLow, kHigh, kLow);
  __m256i lanes[kLanes] = {Load(bytes, 0, 0) ^ _mm256_set_epi64x(0, 0, 0, ~crc), Load(bytes, 0, 1),
                           Load(bytes, 0, 2), Load(bytes, 0, 3)};
  for (size_t offset = kStride; offset < bytes.size(); offset += kStride) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanes; ++i) {
      lanes[i] = _mm256_clmulepi64_epi128(lanes[i], factors, 0x00) ^
                 _mm256_clmulepi64_epi128(lanes[i], factors, 0x11) ^ Load(bytes, offset, i);
    }
  }
  const __m256i folded[] = {lanes[0], lanes[1], lanes[2], lanes[3]};
  return crc32_gzip_refl(~0U, reinterpret_cast<const uint8_t*>(folded), kStride);
}

}  // namespace
#endif

uint32_t Crc32(uint32_t crc, Bytes bytes) {
#if defined(__x86_64__)
  if (bytes.size() >= 4 * kStride && FoldingHelps()) {
    const size_t odd = bytes.size() % kStride;
    if (odd > 0) crc = crc32_gzip_refl(crc, bytes.data(), odd);
    return FoldedCrc32(crc, bytes.subspan(odd));
  }
#endif
  return crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

}  // namespace softrvt::rvt
