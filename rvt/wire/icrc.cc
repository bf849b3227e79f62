#include "rvt/wire/icrc.h"

#include <algorithm>

#include "rvt/wire/bytes.h"
#include "rvt/wire/crc32.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt {
namespace {

constexpr size_t kIpv4Bytes = 20, kIpv6Bytes = 40, kUdpBytes = 8;
constexpr size_t kMaskedBytes = 8 + kIpv6Bytes + kUdpBytes;  // at most
constexpr uint8_t kUdpProtocol = 17, kHopLimit = 64;

size_t NetworkHeaderBytes(const Route& route) {
  return (route.destination.ip.is_v4() ? kIpv4Bytes : kIpv6Bytes) + kUdpBytes;
}

// The headers with ones in every field that may change on the way (RC-03), after four bytes of ones
// and, for IPv6, four zeros before those. Returns the end, which is a whole number of words on.
uint8_t* WriteMaskedHeaders(const Route& route, size_t packet_bytes, uint8_t* to) {
  const auto put = [&](uint32_t first, uint32_t second) {
    Store64(to, uint64_t{first} << 32 | second);
    to += sizeof(uint64_t);
  };
  const uint32_t udp_length = kUdpBytes + packet_bytes;
  const uint8_t* source = route.source.ip.bytes.data();
  const uint8_t* destination = route.destination.ip.bytes.data();
  if (route.destination.ip.is_v4()) {
    put(~0U, 0x45ff0000 | (kIpv4Bytes + udp_length));
    put(0x00004000, 0xff00ffff | kUdpProtocol << 16);  // ID 0, DF
    put(Load32(source + 12), Load32(destination + 12));
  } else {
    put(0, ~0U);
    put(0x6fffffff, udp_length << 16 | kUdpProtocol << 8 | 0xff);
    to = std::copy_n(destination, 16, std::copy_n(source, 16, to));
  }
  put(uint32_t{route.source.port} << 16 | kRocePort, udp_length << 16 | 0xffff);
  return to;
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
  uint8_t masked[kMaskedBytes];
  std::copy_n(WriteMaskedHeaders(route, packet_bytes, masked) - size, size, to);
  Store16(to + size - 2, 0);  // no UDP checksum
  if (route.destination.ip.is_v4()) {
    to[1] = route.traffic_class;
    to[8] = kHopLimit;
    Store16(to + 10, 0);
    uint32_t sum = 0;
    for (size_t i = 0; i < kIpv4Bytes; i += 2) sum += Load16(to + i);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    Store16(to + 10, ~sum);
  } else {
    Store32(to, 0x60000000 | route.traffic_class << 20);
    to[7] = kHopLimit;
  }
  return size;
}

uint32_t IcrcOfFirst(size_t bytes, const Route& route, Bytes packet) {
  // The CRC's state is zero once it has read the first four of the ICRC's eight bytes of ones, so
  // it starts from there, and zeros in front change nothing.
  uint8_t masked[kMaskedBytes + kPsnOffset];
  uint8_t* const bth = WriteMaskedHeaders(route, packet.size(), masked);
  Store64(bth, Load64(packet.data()) | 0xff000000);
  // The headers, or all of a small packet, go with it, so that whole strides remain.
  const size_t odd = (bytes - kPsnOffset) % kCrcStrideBytes;
  const uint32_t crc = Crc32(~0U, {masked, bth + kPsnOffset}, packet.subspan(kPsnOffset, odd));
  const Bytes strides = packet.first(bytes).subspan(kPsnOffset + odd);
  return strides.empty() ? crc : Crc32(crc, strides);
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
