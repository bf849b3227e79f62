// Packets that Soft-RoCE sent to Soft-RoCE (Linux 6.12), against the engine's wire formats.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "rvt/wire/bytes.h"
#include "rvt/wire/header.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {
namespace {

using Buffer = std::vector<uint8_t>;

struct Captured {
  Route route;
  uint16_t ip_id = 0;
  Buffer bytes;  // the UDP payload
};

uint16_t Big16(const uint8_t* from) { return from[0] << 8 | from[1]; }

Captured ParseFrame(const uint8_t* frame) {
  constexpr size_t kEthernetBytes = 14;
  const uint8_t* ip = frame + kEthernetBytes;
  const bool ipv4 = ip[0] >> 4 == 4;
  const uint8_t* udp = ip + (ipv4 ? 20 : 40);
  const auto address = [&](size_t v4, size_t v6) {
    IpAddress found = IpAddress::V4(ip[v4], ip[v4 + 1], ip[v4 + 2], ip[v4 + 3]);
    if (!ipv4) std::copy(ip + v6, ip + v6 + 16, found.bytes.begin());
    return found;
  };
  return {{{address(12, 8), Big16(udp)}, {address(16, 24), Big16(udp + 2)}},
          Big16(ip + 4),
          {udp + 8, udp + Big16(udp + 4)}};
}

std::vector<Captured> ReadCaptures() {
  constexpr size_t kFileHeaderBytes = 24, kRecordHeaderBytes = 16;
  std::vector<Captured> packets;
  for (const auto& entry : std::filesystem::directory_iterator("tests/interop/captures")) {
    std::ifstream input(entry.path(), std::ios::binary);
    const Buffer file(std::istreambuf_iterator<char>(input), {});
    for (size_t at = kFileHeaderBytes; at < file.size();
         at += kRecordHeaderBytes + LoadLittle32(&file[at + 8])) {
      packets.push_back(ParseFrame(&file[at + kRecordHeaderBytes]));
    }
  }
  return packets;
}

TEST(SoftRoceCaptures, PassTheIcrcCheck) {  // RC-02, RC-03, RC-06
  for (auto& [route, ip_id, bytes] : ReadCaptures()) {
    if (route.source.ip.is_v4()) {
      EXPECT_EQ(SolveIpId(route, bytes), ip_id);
      bytes[9] ^= 1;
      EXPECT_EQ(SolveIpId(route, bytes), std::nullopt);
    } else {
      EXPECT_TRUE(IcrcMatches(route, bytes));
      bytes[9] ^= 1;
      EXPECT_FALSE(IcrcMatches(route, bytes));
    }
  }
}

TEST(SoftRoceCaptures, AreRebuiltToTheSameBytes) {  // RC-01, RC-05
  const std::vector<Captured> packets = ReadCaptures();
  ASSERT_EQ(packets.size(), 216U);
  std::set<Transport> transports;
  for (const auto& [route, ip_id, bytes] : packets) {
    const std::optional<Packet> packet = ParsePacket(bytes);
    ASSERT_TRUE(packet);
    transports.insert(packet->header.transport);

    Buffer rebuilt(64);
    rebuilt.resize(WriteHeader(packet->header, packet->payload.size(), rebuilt.data()));
    rebuilt.insert(rebuilt.end(), packet->payload.begin(), packet->payload.end());
    rebuilt.resize(rebuilt.size() + PadFor(packet->payload.size()) + kIcrcBytes);
    SealIcrc(route, rebuilt);
    if (route.source.ip.is_v4()) MoveIcrcToIpId(ip_id, rebuilt);
    EXPECT_EQ(rebuilt, bytes);
  }
  EXPECT_EQ(transports, (std::set{Transport::kRc, Transport::kUc, Transport::kUd}));
}

}  // namespace
}  // namespace softrvt::rvt
