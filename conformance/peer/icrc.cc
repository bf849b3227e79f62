#include "conformance/peer/icrc.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace softrvt::conformance {

bool IsIpv4(const Gid& gid) {
  constexpr uint8_t kPrefix[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(std::begin(kPrefix), std::end(kPrefix), gid.begin());
}

uint32_t ComputeIcrc(const Envelope& envelope, std::span<const uint8_t> packet) {
  std::vector<uint8_t> covered(8, 0xff);
  const auto words = [&](std::initializer_list<size_t> values) {
    for (const size_t value : values) {
      covered.push_back(value >> 8);
      covered.push_back(value);
    }
  };
  const bool ipv4 = IsIpv4(envelope.source);
  const size_t udp_length = 8 + packet.size();
  if (ipv4) {
    words({0x45ff, 20 + udp_length, envelope.ip_id, 0x4000, 0xff11, 0xffff});
  } else {
    words({0x6fff, 0xffff, udp_length, 0x11ff});
  }
  for (const Gid& address : {envelope.source, envelope.destination}) {
    covered.insert(covered.end(), address.begin() + (ipv4 ? 12 : 0), address.end());
  }
  words({envelope.source_port, 4791, udp_length, 0xffff});
  const size_t bth = covered.size();
  covered.insert(covered.end(), packet.begin(), packet.end() - 4);
  if (bth + 4 < covered.size()) covered[bth + 4] = 0xff;
  return crc32_gzip_refl(0, covered.data(), covered.size());
}

uint32_t StoredIcrc(std::span<const uint8_t> packet) {
  uint32_t icrc = 0;
  for (int i = 0; i < 4; ++i) icrc |= uint32_t{packet.last(4)[i]} << 8 * i;
  return icrc;
}

void Seal(const Envelope& envelope, std::span<uint8_t> packet) {
  const uint32_t icrc = ComputeIcrc(envelope, packet);
  for (int i = 0; i < 4; ++i) packet.last(4)[i] = icrc >> 8 * i;
}

std::optional<uint16_t> FindIpId(Envelope envelope, std::span<const uint8_t> packet) {
  const uint32_t stored = StoredIcrc(packet);
  envelope.ip_id = 0;
  uint32_t icrc = ComputeIcrc(envelope, packet);
  if (icrc == stored) return 0;

  // A CRC is linear: learn what each bit of the ID does, then walk all IDs in Gray-code order.
  uint32_t effect[16];
  for (int bit = 0; bit < 16; ++bit) {
    envelope.ip_id = 1 << bit;
    effect[bit] = icrc ^ ComputeIcrc(envelope, packet);
  }
  for (uint32_t step = 1; step < 1 << 16; ++step) {
    icrc ^= effect[std::countr_zero(step)];
    if (icrc == stored) return step ^ step >> 1;
  }
  return std::nullopt;
}

}  // namespace softrvt::conformance
