#include <gtest/gtest.h>
#include <poll.h>

#include "provider/link/udp/sender.h"
#include "provider/link/udp/shared_datagram.h"
#include "provider/link/udp/shortcut.h"
#include "provider/link/udp/sweep_schedule.h"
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

TEST(SweepSchedule, WaitGrowsWithTheQuietUpToALimit) {
  using namespace std::chrono_literals;
  const auto wait_after = [](rvt::Duration quiet) {
    const rvt::Time now{2h};
    SweepSchedule sweeps;
    sweeps.OnTrafficElsewhere(now - quiet);
    sweeps.OnSwept(now, /*found_input=*/false);
    int microseconds = 0;
    while (!sweeps.Due(now + microseconds * 1us, /*just_received=*/false)) ++microseconds;
    return microseconds;
  };
  EXPECT_EQ(wait_after(0us), 4);
  EXPECT_EQ(wait_after(320us), 20);
  EXPECT_EQ(wait_after(1h), 64);
}

TEST(Shortcut, FollowsTheSteadyPeerAndCarriesNobodyElsesPackets) {
  const auto link = MakeUdpLink({});
  const rvt::Endpoint own = {kLoopback, static_cast<uint16_t>(link->OpenPort(0))};
  const rvt::Route first = {own, {kLoopback, 1}}, second = {own, {kLoopback, 2}};
  Shortcut shortcut;
  const int socket = shortcut.Open(own);
  ASSERT_GE(socket, 0);
  const auto carries = [&](std::initializer_list<rvt::Route> routes) {
    Packets packets;
    for (const rvt::Route& route : routes) packets.Add(route, 64);
    return shortcut.SocketFor(packets.list) == socket;
  };
  const auto sends_until_carried = [&](const rvt::Route& route) {
    unsigned sends = 1;
    while (sends < 1000 && !carries({route})) ++sends;
    return sends;
  };
  EXPECT_EQ(sends_until_carried(first), Shortcut::kSendsToConnect);
  for (int i = 0; i < 1000; ++i) ASSERT_TRUE(!carries({second}) && carries({first, first}));
  EXPECT_FALSE(carries({first, second}));
  EXPECT_FALSE(carries({{second.destination, first.destination}}));
  EXPECT_EQ(sends_until_carried(second), Shortcut::kSendsToConnect);
  EXPECT_FALSE(carries({first}));
  EXPECT_EQ(sends_until_carried({own, {rvt::IpAddress::V4(127, 0, 0, 2), 1}}), 1000U);
}

// The parameter says whether offloads are on.
class Udp : public testing::TestWithParam<bool>, protected PacketSink {
 protected:
  rvt::Endpoint Open() { return {kLoopback, static_cast<uint16_t>(link->OpenPort(0))}; }

  void ReceiveUntil(size_t count) {
    pollfd inputs[] = {{link->descriptor(), POLLIN}, {link->favourite_descriptor(), POLLIN}};
    while (routes.size() < count && poll(inputs, 2, 30'000) > 0) link->Receive(*this);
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

TEST_P(Udp, FavouritePortIsServedBesideTheOthers) {
  const rvt::Route out = {Open(), Open()};
  const rvt::Route closed = {out.source, Open()};
  link->Favour(out.source.port);
  link->ClosePort(closed.destination.port);
  for (const rvt::Route& route : {out, out.Reversed(), out, out.Reversed()}) {
    Packets packets;
    packets.Add(closed, 64);
    packets.Add(route, 64);
    link->Send(packets.list);
    ReceiveUntil(routes.size() + 1);
    EXPECT_EQ(routes.back(), route);
  }
  pollfd inputs[] = {{link->descriptor(), POLLIN}, {link->favourite_descriptor(), POLLIN}};
  for (int i = 0; i < 100'000 && poll(inputs, 2, 0) > 0; ++i) link->Receive(*this);
  EXPECT_EQ(unreachable, std::vector(4, closed));
}

TEST_P(Udp, SteadyPeersSeeOneSourceAndTheirRepliesAndDepartureAreSeen) {
  const rvt::Endpoint own = Open();
  link->Favour(own.port);
  for (const rvt::Route& route : {rvt::Route{own, Open()}, rvt::Route{own, Open()}}) {
    const auto expect_delivery = [&](const rvt::Route& way, size_t size, size_t count) {
      Packets packets;
      packets.Add(way, size, count);
      routes.clear();
      payloads.clear();
      link->Send(packets.list);
      ReceiveUntil(count);
      EXPECT_EQ(routes, std::vector(count, way));
      EXPECT_EQ(payloads, packets.payloads);
    };
    for (unsigned i = 0; i <= Shortcut::kSendsToConnect; ++i) expect_delivery(route, 64, 1);
    expect_delivery(route, rvt::kMaxPacketBytes, 17);
    expect_delivery(route.Reversed(), 64, 1);

    link->ClosePort(route.destination.port);
    Packets lost;
    lost.Add(route, 64);
    link->Send(lost.list);
    pollfd report = {link->favourite_descriptor()};
    while (unreachable.empty() && poll(&report, 1, 30'000) > 0) link->Receive(*this);
    EXPECT_EQ(std::exchange(unreachable, {}), std::vector{route});
  }
}

TEST_P(Udp, TakenPortIsRefused) { EXPECT_EQ(link->OpenPort(Open().port), -EADDRINUSE); }

INSTANTIATE_TEST_SUITE_P(Offloads, Udp, testing::Bool());

}  // namespace
}  // namespace softrvt::provider
