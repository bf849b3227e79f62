// The functions of crc32.h as a lesser processor would run them, so that one machine tests them
// all.
#pragma once

#include "rvt/types.h"

namespace softrvt::rvt {

// In order of what they ask of the processor. The folds multiply so many bits at a time.
enum class CrcMethod { kPortable, kFold128, kFold256, kFold512 };

// Each uses the best method that the processor has, up to `most`.
uint32_t Crc32(CrcMethod most, uint32_t crc, Bytes bytes);
uint32_t Crc32(CrcMethod most, uint32_t crc, Bytes first, Bytes second);
uint32_t CopyWithCrc32(CrcMethod most, uint32_t crc, const uint8_t* from, MutableBytes into);

}  // namespace softrvt::rvt
