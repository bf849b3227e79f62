// What ibv_query_device advertises. Each is enforced, for each open context.
#pragma once

#include <cstdint>

namespace softrvt::provider::verbs {

inline constexpr uint32_t kMaxQps = 1 << 16;
inline constexpr uint32_t kMaxCqs = 1 << 16;
inline constexpr uint32_t kMaxSrqs = 1 << 16;
inline constexpr uint32_t kMaxPds = 1 << 16;
inline constexpr uint32_t kMaxAhs = 1 << 18;
inline constexpr uint32_t kMaxMrs = 1 << 18;
inline constexpr uint32_t kMaxMws = 1 << 16;

inline constexpr uint32_t kMaxWorkRequests = 1 << 15;
inline constexpr uint32_t kMaxCqEntries = 1 << 20;
inline constexpr uint32_t kMaxSges = 32;
inline constexpr uint32_t kMaxInlineBytes = 1024;
inline constexpr uint64_t kMaxMrBytes = uint64_t{1} << 46;

inline constexpr uint8_t kPort = 1;

}  // namespace softrvt::provider::verbs
