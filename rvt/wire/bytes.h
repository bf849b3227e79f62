// Unaligned loads and stores of wire fields.
#pragma once

#include <endian.h>

#include <cstdint>
#include <cstring>

namespace softrvt::rvt {

template <typename Word>
Word LoadNative(const uint8_t* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

template <typename Word>
void StoreNative(uint8_t* to, Word word) {
  std::memcpy(to, &word, sizeof word);
}

inline uint16_t Load16(const uint8_t* from) { return be16toh(LoadNative<uint16_t>(from)); }
inline uint32_t Load32(const uint8_t* from) { return be32toh(LoadNative<uint32_t>(from)); }
inline uint64_t Load64(const uint8_t* from) { return be64toh(LoadNative<uint64_t>(from)); }
inline uint32_t LoadLittle32(const uint8_t* from) { return le32toh(LoadNative<uint32_t>(from)); }

inline void Store16(uint8_t* to, uint16_t value) { StoreNative<uint16_t>(to, htobe16(value)); }
inline void Store32(uint8_t* to, uint32_t value) { StoreNative<uint32_t>(to, htobe32(value)); }
inline void Store64(uint8_t* to, uint64_t value) { StoreNative<uint64_t>(to, htobe64(value)); }
inline void StoreLittle32(uint8_t* to, uint32_t value) {
  StoreNative<uint32_t>(to, htole32(value));
}

}  // namespace softrvt::rvt
