#include "rvt/wire/icrc.h"

#include "rvt/wire/bytes.h"
#include "rvt/wire/crc32.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt {
namespace {

constexpr size_t kIpv4Bytes = 20, kIpv6Bytes = 40, kUdpBytes = 8;
constexpr uint8_t kUdpProtocol = 17, kHopLimit = 64;

size_t NetworkHeaderBytes(const Route& route) {
  return (route.destination.ip.is_v4() ? kIpv4Bytes : kIpv6Bytes) + kUdpBytes;
}

// Writes the headers with ones in every field that may change on the way (RC-03).
void WriteMaskedHeaders(const Route& route, size_t packet_bytes, uint8_t* to) {
  const size_t udp_length = kUdpBytes + packet_bytes;
  const uint8_t* source = route.source.ip.bytes.data();
  const uint8_t* destination = route.destination.ip.bytes.data();
  if (route.destination.ip.is_v4()) {
    Store32(to, 0x45ff0000 | (kIpv4Bytes + udp_length));
    Store32(to + 4, 0x00004000);  // ID 0, DF
    Store32(to + 8, 0xff00ffff | kUdpProtocol << 16);
    std::memcpy(to + 12, source + 12, 4);
    std::memcpy(to + 16, destination + 12, 4);
  } else {
    Store32(to, 0x6fffffff);
    Store32(to + 4, udp_length << 16 | kUdpProtocol << 8 | 0xff);
    std::memcpy(to + 8, source, 16);
    std::memcpy(to + 24, destination, 16);
  }
  uint8_t* udp = to + NetworkHeaderBytes(route) - kUdpBytes;
  Store32(udp, uint32_t{route.source.port} << 16 | kRocePort);
  Store32(udp + 4, udp_length << 16 | 0xffff);
}

uint32_t ComputeIcrc(const Route& route, Bytes packet) {
  return IcrcOfFirst(packet.size() - kIcrcBytes, route, packet);
}

uint32_t StoredIcrc(Bytes packet) { return LoadLittle32(packet.last(kIcrcBytes).data()); }

using polynomial::Multiply;

// base^(32 n) for any n that a packet's length in words can be, in two look-ups.
class WordPowers {
 public:
  constexpr explicit WordPowers(uint32_t base) {
    base = polynomial::Power(base, 32);
    low_[0] = high_[0] = polynomial::kOne;
    for (size_t i = 1; i < kSize; ++i) low_[i] = Multiply(low_[i - 1], base);
    const uint32_t stride = Multiply(low_[kSize - 1], base);
    for (size_t i = 1; i < kSize; ++i) high_[i] = Multiply(high_[i - 1], stride);
  }
  uint32_t operator[](size_t n) const {
    return Multiply(low_[n % kSize], high_[n / kSize % kSize]);
  }

 private:
  static constexpr size_t kSize = 129;
  uint32_t low_[kSize]{};
  uint32_t high_[kSize]{};
};

constexpr WordPowers kForwards(polynomial::kX), kBackwards(polynomial::kInverseOfX);

// The CRC is linear: a change in the ID reaches it shifted by the words from there to the end.
size_t WordsFromIpId(Bytes packet) {
  return (kIpv4Bytes - 4 + kUdpBytes + packet.size() - kIcrcBytes) / 4;
}

}  // namespace

size_t WriteNetworkHeaders(const Route& route, size_t packet_bytes, uint8_t* to) {
  const size_t size = NetworkHeaderBytes(route);
  WriteMaskedHeaders(route, packet_bytes, to);
  Store16(to + size - 2, 0);  // no UDP checksum
  if (route.destination.ip.is_v4()) {
    to[1] = 0;
    to[8] = kHopLimit;
    Store16(to + 10, 0);
    uint32_t sum = 0;
    for (size_t i = 0; i < kIpv4Bytes; i += 2) sum += Load16(to + i);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    Store16(to + 10, ~sum);
  } else {
    Store32(to, 0x60000000);
    to[7] = kHopLimit;
  }
  return size;
}

uint32_t IcrcOfFirst(size_t bytes, const Route& route, Bytes packet) {
  // The headers, or all of a small packet, are copied behind the pseudo-header, so that whole
  // strides remain. Zeros in front make that whole strides too. They change nothing, because the
  // CRC's state is zero once it has read the first four of the eight bytes of ones.
  const size_t copied = kPsnOffset + (bytes - kPsnOffset) % kCrcStrideBytes;
  const size_t network_bytes = NetworkHeaderBytes(route);
  const size_t size = sizeof(uint32_t) + network_bytes + copied;
  alignas(64) uint8_t head[2 * kCrcStrideBytes];
  uint8_t* const end = head + (size > kCrcStrideBytes ? sizeof head : kCrcStrideBytes);
  uint8_t* const bth = end - copied;
  std::memset(head, 0, kCrcStrideBytes / 2);  // in one call it would be `rep stos`
  std::memset(head + kCrcStrideBytes / 2, 0, kCrcStrideBytes / 2);
  Store32(end - size, ~0U);
  WriteMaskedHeaders(route, packet.size(), bth - network_bytes);
  // The compiler's own expansion of this call is `rep movs`, which takes longer than the CRC.
  void* (*volatile const copy)(void*, const void*, size_t) = std::memcpy;
  copy(bth, packet.data(), copied);
  bth[4] = 0xff;
  const uint32_t crc = Crc32(~0U, {head, end});
  return copied == bytes ? crc : Crc32(crc, packet.subspan(copied, bytes - copied));
}

void SealIcrc(const Route& route, MutableBytes packet) {
  StoreLittle32(packet.last(kIcrcBytes).data(), ComputeIcrc(route, packet));
}

bool IcrcMatches(const Route& route, Bytes packet) {
  return packet.size() >= kBthBytes + kIcrcBytes &&
         ComputeIcrc(route, packet) == StoredIcrc(packet);
}

void MoveIcrcToIpId(uint16_t id, MutableBytes packet) {
  const uint32_t change = Multiply(__builtin_bswap16(id), kForwards[WordsFromIpId(packet)]);
  StoreLittle32(packet.last(kIcrcBytes).data(), StoredIcrc(packet) ^ change);
}

std::optional<uint16_t> SolveIpId(const Route& route, Bytes packet) {
  if (packet.size() < kBthBytes + kIcrcBytes || packet.size() % 4 != 0) return std::nullopt;
  const uint32_t change = ComputeIcrc(route, packet) ^ StoredIcrc(packet);
  const uint32_t word = Multiply(change, kBackwards[WordsFromIpId(packet)]);
  if (word > 0xffff) return std::nullopt;
  return __builtin_bswap16(word);
}

}  // namespace softrvt::rvt
