// The scripted peer's own ICRC, from RC-02 and RC-03. `packet` is a whole UDP payload.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace softrvt::conformance {

using Gid = std::array<uint8_t, 16>;  // an IPv6 or IPv4-mapped address

bool IsIpv4(const Gid& gid);

// What the ICRC covers of the IP and UDP headers. DF is set and the destination port is 4791.
struct Envelope {
  Gid source{};
  Gid destination{};
  uint16_t source_port = 0;
  uint16_t ip_id = 0;
};

uint32_t ComputeIcrc(const Envelope& envelope, std::span<const uint8_t> packet);
uint32_t StoredIcrc(std::span<const uint8_t> packet);
void Seal(const Envelope& envelope, std::span<uint8_t> packet);

// The IPv4 ID for which the stored ICRC is right. A UDP socket does not report the real one.
std::optional<uint16_t> FindIpId(Envelope envelope, std::span<const uint8_t> packet);

}  // namespace softrvt::conformance
