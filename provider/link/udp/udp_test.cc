#include <gtest/gtest.h>
#include <poll.h>

#include "provider/link/udp/sender.h"
#include "provider/link/udp/shared_datagram.h"
#include "provider/link/udp/udp_link.h"

namespace softrvt::provider {
namespace {

constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);
using Payload = std::vector<uint8_t>;

class Packets {
 public:
  void Add(const rvt::Route& route, size_t size, size_t count = 1) {
    while (count-- > 0) {
      Payload& payload = payloads.emplace_back(size, static_cast<uint8_t>(payloads.size()));
      list.push_back({payload, route});
    }
  }

  std::vector<Payload> payloads;
  std::vector<rvt::OutgoingPacket> list;
};

size_t RunOf(std::initializer_list<std::pair<size_t, size_t>> sizes_and_counts) {
  Packets packets;
  for (const auto& [size, count] : sizes_and_counts) packets.Add({}, size, count);
  return LengthOfRun(packets.list);
}

TEST(Run, EndsBeforeALongerPacketAndAfterAShorterOne) {
  EXPECT_EQ(RunOf({{100, 3}, {104, 1}}), 3U);
  EXPECT_EQ(RunOf({{100, 3}, {20, 2}}), 4U);
}

TEST(Run, FitsOneDatagramAndOneRoute) {
  EXPECT_EQ(RunOf({{20, 100}}), 64U);
  EXPECT_EQ(RunOf({{rvt::kMaxPacketBytes, 20}}), 15U);
  EXPECT_EQ(RunOf({{rvt::kMaxPacketBytes, 15}, {52, 1}}), 16U);
  EXPECT_EQ(RunOf({{rvt::kMaxPacketBytes, 15}, {4000, 1}}), 15U);
  Packets packets;
  packets.Add({}, 20, 2);
  packets.Add({.destination = {kLoopback, 1}}, 20);
  EXPECT_EQ(LengthOfRun(packets.list), 2U);
}

// An ACK and a SEND that lie side by side, as they do in a batch.
struct AckAndReply {
  explicit AckAndReply(const rvt::Route& route)
      : list{{{bytes.data(), kAckBytes}, route}, {std::span(bytes).subspan(kAckBytes), route}} {
    bytes[0] = rvt::Raw(rvt::Opcode::kAck);
  }
  std::vector<Payload> payloads() const {
    return {{bytes.begin(), bytes.begin() + kAckBytes}, {bytes.begin() + kAckBytes, bytes.end()}};
  }

  Payload bytes = Payload(100, rvt::Raw(rvt::Opcode::kSendOnly));
  rvt::OutgoingPacket list[2];
};

TEST(SharedDatagram, NeedsAnAckFirstAndOneRoute) {
  EXPECT_EQ(SharedDatagram(AckAndReply({}).list).size(), 100U);
  AckAndReply two_routes({});
  two_routes.list[1].route.destination.port = 1;
  EXPECT_TRUE(SharedDatagram(two_routes.list).empty());
  AckAndReply no_ack({});
  no_ack.bytes[0] = rvt::Raw(rvt::Opcode::kSendOnly);
  EXPECT_TRUE(SharedDatagram(no_ack.list).empty());
}

class Udp : public testing::TestWithParam<bool>, protected PacketSink {
 protected:
  rvt::Endpoint Open() { return {kLoopback, static_cast<uint16_t>(link->OpenPort(0))}; }

  void ReceiveUntil(size_t count) {
    while (routes.size() < count && IsReadableWithin(30'000)) link->Receive(*this);
  }
  bool IsReadableWithin(int milliseconds) {
    pollfd input = {link->descriptor(), POLLIN};
    return poll(&input, 1, milliseconds) > 0;
  }
  void OnPackets(std::span<const rvt::IncomingPacket> packets) override {
    for (const auto& [bytes, route] : packets) {
      payloads.emplace_back(bytes.begin(), bytes.end());
      routes.push_back(route);
    }
  }
  void OnUnreachable(const rvt::Route& route, rvt::Bytes) override { unreachable.push_back(route); }

  std::unique_ptr<Link> link = MakeUdpLink({.offloads = GetParam()});
  std::vector<Payload> payloads;
  std::vector<rvt::Route> routes;
  std::vector<rvt::Route> unreachable;
};

TEST_P(Udp, RaggedBatchArrivesWholeAndInOrder) {
  const rvt::Route route = {Open(), Open()};
  Packets packets;
  packets.Add(route, 20, 70);
  packets.Add(route, rvt::kMaxPacketBytes, 17);
  for (size_t size = 16; size < 300; size += 4) packets.Add(route, size);
  link->Send(packets.list);
  ReceiveUntil(packets.list.size());
  EXPECT_EQ(payloads, packets.payloads);
  EXPECT_EQ(routes, std::vector(packets.list.size(), route));
}

TEST_P(Udp, AckAndReplyArriveAsTwoPackets) {
  AckAndReply packets({Open(), Open()});
  link->Send(packets.list);
  ReceiveUntil(2);
  EXPECT_EQ(payloads, packets.payloads());
}

TEST_P(Udp, StandardRoceNeitherSharesNorSplitsADatagram) {
  link = MakeUdpLink({.offloads = GetParam(), .standard_roce = true});
  AckAndReply packets({Open(), Open()});
  link->Send(packets.list);
  const rvt::OutgoingPacket long_ack[] = {{packets.bytes, packets.list[0].route}};
  link->Send(long_ack);
  ReceiveUntil(3);
  std::vector<Payload> expected = packets.payloads();
  expected.push_back(packets.bytes);
  EXPECT_EQ(payloads, expected);
}

TEST_P(Udp, ClosedPortIsReportedAndCostsNoOtherPacket) {
  const rvt::Route open = {Open(), Open()};
  const rvt::Route closed = {open.source, Open()};
  link->ClosePort(closed.destination.port);
  Packets packets;
  for (const rvt::Route& route : {closed, open, closed, open}) packets.Add(route, 64);
  link->Send(packets.list);
  ReceiveUntil(2);
  while (link->Receive(*this)) continue;
  EXPECT_EQ(routes, std::vector(2, open));
  EXPECT_EQ(unreachable, std::vector(2, closed));
}

TEST_P(Udp, SeveralPortsAreServedSideBySide) {
  const rvt::Route out = {Open(), Open()};
  const rvt::Route closed = {out.source, Open()};
  link->ClosePort(closed.destination.port);
  for (const rvt::Route& route : {out, out.Reversed(), out, out.Reversed()}) {
    Packets packets;
    packets.Add(closed, 64);
    packets.Add(route, 64);
    link->Send(packets.list);
    ReceiveUntil(routes.size() + 1);
    EXPECT_EQ(routes.back(), route);
  }
  for (int i = 0; i < 100'000 && IsReadableWithin(0); ++i) link->Receive(*this);
  EXPECT_EQ(unreachable, std::vector(4, closed));
}

TEST_P(Udp, LonePortHearsPacketsAndReports) {
  const rvt::Route closed = {Open(), Open()};
  link->ClosePort(closed.destination.port);
  const rvt::Route back = {closed.source, closed.source};
  Packets packets;
  for (const rvt::Route& route : {closed, back, closed}) packets.Add(route, 64);
  link->Send(packets.list);
  while (IsReadableWithin(routes.empty() || unreachable.size() < 2 ? 30'000 : 0)) {
    link->Receive(*this);
  }
  EXPECT_EQ(routes, std::vector{back});
  EXPECT_EQ(unreachable, std::vector(2, closed));
}

TEST_P(Udp, TakenPortIsRefused) { EXPECT_EQ(link->OpenPort(Open().port), -EADDRINUSE); }

INSTANTIATE_TEST_SUITE_P(Offloads, Udp, testing::Bool());

}  // namespace
}  // namespace softrvt::provider
