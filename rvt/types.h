// The vocabulary that the engine shares with its drivers: names, addresses and time.
#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <span>

namespace softrvt::rvt {

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

// The engine has no clock. Its driver chooses the epoch and says what time it is.
struct DriverClock;
using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<DriverClock, Duration>;
inline constexpr Time kNever = Time::max();

enum class Qpn : uint32_t {};   // 24 bits
enum class Key : uint32_t {};   // an lkey or rkey: 24 bits of index, 8 of tag; 0 is never valid
enum class Pd : uint32_t {};    // a protection domain is only a number, chosen by the driver
enum class MrId : uint32_t {};  // counts registrations from 1, so unlike a key it is never reused

enum class Xrcd : uint64_t {};  // an XRC domain, which is only a number too; 0 is none
enum class Srqn : uint32_t {};  // of an XRC SRQ: 24 bits

inline constexpr Qpn kManagementQpn{1};
inline constexpr Qpn kMulticastQpn{0xffffff};
inline constexpr uint16_t kRocePort = 4791;

template <typename Enum>
constexpr std::underlying_type_t<Enum> Raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

// An IPv6 or IPv4-mapped address in network order, which is also a RoCEv2 GID.
struct IpAddress {
  std::array<uint8_t, 16> bytes{};

  static constexpr IpAddress V4(uint8_t a, uint8_t b, uint8_t c, uint8_t d) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}};
  }
  constexpr bool is_v4() const {
    using Words = std::array<uint32_t, 4>;
    const Words own = std::bit_cast<Words>(bytes),
                mapped = std::bit_cast<Words>(V4(0, 0, 0, 0).bytes);
    return (own[0] | own[1]) == 0 && own[2] == mapped[2];
  }
  constexpr bool is_multicast() const {
    return bytes[0] == 0xff || (bytes[12] >> 4 == 0xe && is_v4());
  }
  friend constexpr auto operator<=>(const IpAddress&, const IpAddress&) = default;
  // Each packet needs several, and the default would call memcmp.
  friend constexpr bool operator==(const IpAddress& a, const IpAddress& b) {
    return std::bit_cast<__uint128_t>(a.bytes) == std::bit_cast<__uint128_t>(b.bytes);
  }
};

struct Endpoint {
  IpAddress ip;
  uint16_t port = 0;  // UDP, in host order
  friend constexpr auto operator<=>(const Endpoint&, const Endpoint&) = default;
};

// Where a packet travels. Outgoing, the source is ours; incoming, the destination is.
struct Route {
  Endpoint source;
  Endpoint destination;
  uint8_t traffic_class = 0;  // IPv4's TOS byte

  constexpr Route Reversed() const { return {destination, source}; }
  friend constexpr bool operator==(const Route&, const Route&) = default;
};

// Names one work request in every event about it, even when its completion is an error.
struct WorkId {
  uint32_t cq_id = 0;  // of the CQ that will complete it, or of the SRQ it was posted to; 0: none
  uint64_t cid = 0;    // counts the requests posted towards that queue, from 1
  friend constexpr auto operator<=>(const WorkId&, const WorkId&) = default;
};

}  // namespace softrvt::rvt
