#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "provider/link/shm/ring.h"
#include "provider/link/shm/shm_link.h"
#include "provider/link/udp/udp_link.h"

namespace softrvt::provider {
namespace {

constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);
using Payload = std::vector<uint8_t>;

class Ring : public testing::Test {
 protected:
  void SetUp() override { Renew(); }
  void Renew() {
    const int file = shm::RingMemory::CreateFile(shm::kSmallestRing);
    memory = shm::RingMemory::Map(file);
    writer.emplace(shm::RingMemory::Map(file));
    reader.emplace(shm::RingMemory::Map(file), rvt::Route());
    close(file);
  }
  bool Write(Payload payload) {
    const rvt::OutgoingPacket packet = {payload};
    return writer->Write({&packet, 1});
  }
  std::vector<Payload> ReadAll() {
    std::vector<Payload> payloads;
    rvt::IncomingPacket room[100];
    for (const auto& [bytes, route] : reader->Read(room))
      payloads.emplace_back(bytes.begin(), bytes.end());
    reader->Release();
    return payloads;
  }

  std::unique_ptr<shm::RingMemory> memory;
  std::optional<shm::RingWriter> writer;
  std::optional<shm::RingReader> reader;
};

TEST_F(Ring, CarriesEverySizeRoundAndRound) {
  for (size_t size = 1; size < rvt::kMaxPacketBytes; ++size) {
    const std::vector<Payload> pair = {Payload(size, size), Payload(rvt::kMaxPacketBytes, 7)};
    for (const Payload& payload : pair) Write(payload);
    ASSERT_EQ(ReadAll(), pair);
  }
}

TEST_F(Ring, LosesTheNewestWhenFull) {
  for (int i = 0; i < 20; ++i) Write(Payload(4000, i));
  const std::vector<Payload> kept = ReadAll();
  ASSERT_EQ(kept.size(), shm::kSmallestRing / 4096);
  EXPECT_EQ(kept.back(), Payload(4000, kept.size() - 1));
  Write(Payload(4000, 99));
  EXPECT_EQ(ReadAll(), std::vector<Payload>{Payload(4000, 99)});
}

TEST_F(Ring, TheBellRingsOnceForEachAsking) {
  EXPECT_TRUE(Write({1}));
  EXPECT_FALSE(Write({2}));
  EXPECT_FALSE(reader->AskForBell());
  ReadAll();
  EXPECT_TRUE(reader->AskForBell());
  EXPECT_TRUE(Write({3}));
}

TEST_F(Ring, NoDamageLeadsOutsideIt) {
  std::mt19937_64 random(1);
  int noticed = 0;
  for (int round = 0; round < 20'000; ++round) {
    Write(Payload(1 + random() % rvt::kMaxPacketBytes, 1));
    shm::RingMemory::Header& header = memory->header();
    const uint64_t junk = random() >> (random() % 64);
    const size_t next = header.read % shm::kSmallestRing / 8 * 8;
    if (round % 16 == 0) header.written += junk;
    if (round % 16 == 1) header.read += junk;
    if (round % 16 == 2) std::memcpy(&memory->records()[next], &junk, sizeof junk);
    for (const Payload& payload : ReadAll()) ASSERT_LE(payload.size(), rvt::kMaxPacketBytes);
    if (!reader->is_corrupt() && !writer->is_corrupt()) continue;
    ++noticed;
    Renew();
  }
  EXPECT_GT(noticed, 1000);
}

TEST(RingMemory, RefusesAFileThatCouldShrinkOrHasAnOddSize) {
  const int unsealed = memfd_create("unsealed", 0);
  ASSERT_EQ(ftruncate(unsealed, sizeof(shm::RingMemory::Header) + shm::kSmallestRing), 0);
  for (const int file : {unsealed, shm::RingMemory::CreateFile(shm::kSmallestRing + 64),
                         shm::RingMemory::CreateFile(64)}) {
    EXPECT_EQ(shm::RingMemory::Map(file), nullptr);
    close(file);
  }
}

struct End final : PacketSink {
  explicit End(std::unique_ptr<Link> made = MakeShmLink({}))
      : link(std::move(made)), port{kLoopback, static_cast<uint16_t>(link->OpenPort(0))} {}

  void SendTo(const rvt::Endpoint& peer, Payload payload) const {
    const rvt::OutgoingPacket packet = {payload, {port, peer, 0x68}};
    link->Send({&packet, 1});
  }
  bool IsReadableWithin(int milliseconds) const {
    pollfd input = {link->descriptor(), POLLIN};
    return poll(&input, 1, milliseconds) > 0;
  }
  // As the progress thread does. False if nothing woke it.
  bool Turn(int milliseconds = 30'000) {
    link->PrepareToWait();
    if (!IsReadableWithin(milliseconds)) return false;
    link->Receive(*this);
    return true;
  }
  void Settle() {
    for (int turns = 0; Turn(0); ++turns) ASSERT_LT(turns, 100) << "it never sleeps";
  }

  void OnPackets(std::span<const rvt::IncomingPacket> packets) override {
    for (const auto& packet : packets) {
      payloads.emplace_back(packet.bytes.begin(), packet.bytes.end());
      route = packet.route;
    }
  }
  void OnUnreachable(const rvt::Route& lost, rvt::Bytes start) override {
    unreachable = lost.destination;
    quoted.assign(start.begin(), start.end());
  }

  std::unique_ptr<Link> link;
  rvt::Endpoint port;
  std::vector<Payload> payloads;
  rvt::Route route;
  std::optional<rvt::Endpoint> unreachable;
  Payload quoted;
};

std::vector<rvt::MutableBytes> MappedRings() {
  std::vector<rvt::MutableBytes> rings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("softrvt-ring") == line.npos) continue;
    size_t dash = 0;
    const uintptr_t begin = std::stoull(line, &dash, 16);
    rings.emplace_back(reinterpret_cast<uint8_t*>(begin),
                       std::stoull(line.substr(dash + 1), nullptr, 16) - begin);
  }
  return rings;
}

TEST(ShmLink, CarriesPacketsWithTheirRoutes) {
  End a, b;
  a.SendTo(b.port, {1, 2, 3});
  b.Settle();
  EXPECT_EQ(b.payloads, (std::vector<Payload>{{1, 2, 3}}));
  EXPECT_EQ(b.route, (rvt::Route{a.port, b.port, 0x68}));
}

TEST(ShmLink, APollerLeavesTheBellToASleeper) {
  End a, b;
  a.SendTo(b.port, {1});
  b.Settle();
  a.SendTo(b.port, {2});
  usleep(1000);
  while (b.link->Receive(b)) continue;
  a.SendTo(b.port, {3});
  EXPECT_TRUE(b.IsReadableWithin(0));
}

TEST(ShmLink, APollerAloneFindsANewPeer) {
  End a, b;
  a.SendTo(b.port, {1});
  for (int i = 0; i < 100 && b.payloads.empty(); ++i, usleep(200)) b.link->Receive(b);
  EXPECT_EQ(b.payloads.size(), 1U);
}

TEST(ShmLink, TheLastWordsOfAPeerArriveAndThenNothingIsLeft) {
  End b;
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = descriptors();
  {
    End a;
    b.SendTo(a.port, {0});
    for (int i = 0; i < 200; ++i) a.SendTo(b.port, {1});
  }
  b.Settle();
  EXPECT_EQ(b.payloads.size(), 200U);
  EXPECT_TRUE(MappedRings().empty());
  EXPECT_EQ(descriptors(), before);
}

TEST(ShmLink, APeerThatReadsNothingHoldsUpNoOther) {
  End a, stopped, b;
  for (int i = 0; i < 2000; ++i) a.SendTo(stopped.port, Payload(4000, 1));
  a.SendTo(b.port, {2});
  b.Settle();
  EXPECT_EQ(b.payloads.size(), 1U);
}

TEST(ShmLink, AClosedPortIsReportedWithThePacket) {
  End a, b;
  a.SendTo(b.port, {1});
  b.Settle();
  b.link->ClosePort(b.port.port);
  a.Settle();
  a.SendTo(b.port, {4, 5});
  while (!a.unreachable) ASSERT_TRUE(a.Turn());
  EXPECT_EQ(a.unreachable, b.port);
  EXPECT_EQ(a.quoted, (Payload{4, 5}));
}

TEST(ShmLink, ARingThatIsOverwrittenIsReplaced) {
  End a, b;
  for (const uint8_t junk : {0x00, 0x55, 0xff}) {
    a.SendTo(b.port, {1});
    b.Settle();
    a.SendTo(b.port, {2});
    std::ranges::fill(MappedRings().at(0), junk);
    b.payloads.clear();
    b.Settle();
    EXPECT_TRUE(b.payloads.empty());
    a.Settle();
    a.SendTo(b.port, {3});
    b.Settle();
    EXPECT_EQ(b.payloads, std::vector<Payload>{Payload{3}});
  }
}

TEST(ShmLink, BothEndsLearnOfAnotherLinkWhoeverSends) {
  for (const bool shm_sends : {false, true}) {
    End shm, udp(MakeUdpLink({}));
    End &sender = shm_sends ? shm : udp, &receiver = shm_sends ? udp : shm;
    sender.SendTo(receiver.port, {1});
    while (!receiver.unreachable) ASSERT_TRUE(receiver.Turn());
    while (!sender.unreachable) ASSERT_TRUE(sender.Turn());
    EXPECT_TRUE(receiver.payloads.empty() && sender.payloads.empty());
    EXPECT_FALSE(receiver.Turn(20)) << "the answer was answered";
  }
}

}  // namespace
}  // namespace softrvt::provider
