// The invariant CRC (RC-02 to RC-06). It covers IP and UDP headers that a socket never shows, so it
// is computed over canonical ones: ID 0, DF set, the route's source port, destination port 4791.
// `packet` is always a whole UDP payload, whose last four bytes are the ICRC.
#pragma once

#include <optional>

#include "rvt/types.h"

namespace softrvt::rvt {

inline constexpr size_t kMaxNetworkHeaderBytes = 48;

// Writes the canonical IP and UDP headers, with a valid IPv4 checksum, and returns their size.
size_t WriteNetworkHeaders(const Route& route, size_t packet_bytes, uint8_t* to);

// The CRC so far, for Crc32 to continue over the rest. `bytes` is at least kPsnOffset.
uint32_t IcrcOfFirst(size_t bytes, const Route& route, Bytes packet);

void SealIcrc(const Route& route, MutableBytes packet);
bool IcrcMatches(const Route& route, Bytes packet);

// Changes a sealed IPv4 packet's ICRC from ID 0 to this ID, without reading its payload.
void MoveIcrcToIpId(uint16_t id, MutableBytes packet);

// The IPv4 ID with which the ICRC is right, if there is one.
std::optional<uint16_t> SolveIpId(const Route& route, Bytes packet);

}  // namespace softrvt::rvt
