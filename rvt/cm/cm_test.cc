#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "rvt/cm/test_peers.h"

namespace softrvt::rvt::cm {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using enum EventKind;

// Captured from rping between two Soft-RoCE hosts, without their trailing zeros.
constexpr std::string_view kLinuxReq =
    "010702030000000000000002ef0422e00010000000000000e02204ef000000000000000001061c06000000ff"
    "fe000003000000000000000000001a0100000001000000a02b3938a7ffff37f0ffffffff0000000000000000"
    "0000ffffc000020300000000000000000000ffffc00002023adcb00000400088000000000000000000000000"
    "00000000000000000000000000000000000000000000000000000000000000000040a19b0000000000000000"
    "00000000c0000203000000000000000000000000c0000202";
constexpr std::string_view kLinuxRep =
    "010702030000000000000002ef0422e00013000000000000926edaace02204ef0000000000001a0000000000"
    "4ae4ef00010178e0000000fffe000002";
constexpr std::string_view kLinuxRtu =
    "010702030000000000000002ef0422e00014000000000000e02204ef926edaac";
constexpr std::string_view kLinuxDreq =
    "010702030000000000000002ef0422e00015000000000000e02204ef926edaac00001a";
constexpr std::string_view kLinuxDrep =
    "010702030000000000000002ef0422e00016000000000000926edaace02204ef";

Mad FromHex(std::string_view hex) {
  Mad mad{};
  for (size_t i = 0; i < hex.size() / 2; ++i) {
    mad[i] = std::stoi(std::string(hex.substr(2 * i, 2)), nullptr, 16);
  }
  return mad;
}

TEST(Mad, WritesWhatLinuxWrites) {
  for (const std::string_view hex : {kLinuxReq, kLinuxRep, kLinuxRtu, kLinuxDreq, kLinuxDrep}) {
    EXPECT_EQ(Encode(Decode(FromHex(hex)).value()), FromHex(hex)) << hex;
  }
}

TEST(Mad, ReadsLinuxRequest) {
  const Request request = std::get<Request>(Decode(FromHex(kLinuxReq)).value().body);
  EXPECT_EQ(request.service_id, kService);
  EXPECT_EQ(request.qp.qpn, Qpn{0x1a});
  EXPECT_EQ(request.qp.starting_psn, 0x2b3938);
  EXPECT_EQ(MtuBytes(request.mtu_code), 1024);
  const IpHeader header = IpHeader::Load(request.private_data).value();
  EXPECT_EQ(header.source, (Endpoint{IpAddress::V4(192, 0, 2, 3), 0xa19b}));
  EXPECT_EQ(header.destination, IpAddress::V4(192, 0, 2, 2));
  PrivateData<92> written{};
  header.Store(written);
  EXPECT_EQ(written, request.private_data);
}

TEST(Mad, RefusesWhatIsNotAConnectionMessage) {
  const Mad good = FromHex(kLinuxReq);
  EXPECT_FALSE(Decode(Bytes(good).first(255)));
  for (const size_t spoiled : {0, 1, 2, 3, 17, 74}) {  // the header, the attribute, the MTU
    Mad mad = good;
    mad[spoiled] = 0x7f;
    EXPECT_FALSE(Decode(mad)) << spoiled;
  }
}

// `peer` takes each next step as soon as it can, as a server does.
void Cooperate(Peer& peer) {
  peer.react = [&manager = peer.manager](const Event& event) {
    if (event.kind == kRequest) (void)manager.Accept(event.id, {.qp = {.qpn = Qpn{0x200}}});
    if (event.kind == kReply) (void)manager.Confirm(event.id);
    if (event.kind == kDisconnected) (void)manager.Disconnect(event.id);
    if (event.kind == kLookup) (void)manager.Answer(event.id, {.qpn = Qpn{0x300}, .qkey = 9});
  };
}

class Handshake : public ::testing::Test, public Peers {
 protected:
  Handshake() {
    Cooperate(a);
    Cooperate(b);
  }
  Id Connect(uint64_t service = kService) {
    return a.manager.Connect(b.listener, {.service_id = service});
  }
  static void Stall(Peer& peer) {
    peer.react = [](const Event&) {};
  }
  static RejectReason ReasonAt(const Peer& peer) {
    return std::get<Rejection>(peer.events.back().body).reason;
  }
};

TEST_F(Handshake, ConnectsAndDisconnects) {
  const Id id = Connect();
  RunFor(1s);
  EXPECT_EQ(a.manager.Disconnect(id), Status::kOk);
  RunFor(1s);
  EXPECT_THAT(names, ElementsAre("REQ", "REP", "RTU", "DREQ", "DREP"));
  EXPECT_THAT(a.kinds(), ElementsAre(kReply, kDisconnected, kTimeWaitOver));
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest, kEstablished, kDisconnected, kTimeWaitOver));
  EXPECT_EQ(routes[2].destination, b.manager.home());  // the listener's port is no longer needed
  EXPECT_EQ(a.manager.NextDeadline(), kNever);
}

// In the capture, the active side's first SEND has the PSN of the REP.
TEST_F(Handshake, ConfiguresTheQpAsLinuxDoes) {
  a.alive = false;
  Stall(b);
  b.manager.OnDatagram({a.manager.home(), b.listener}, FromHex(kLinuxReq));
  QpAttributes qp;
  ASSERT_EQ(b.manager.Configure(b.events.at(0).id, qp), Status::kOk);
  ASSERT_EQ(b.manager.Accept(b.events[0].id, {}), Status::kOk);
  RunFor(0s);
  EXPECT_EQ(qp.sq_psn, 0x2b3938);
  EXPECT_EQ(qp.rq_psn, std::get<Reply>(messages.at(0).body).qp.starting_psn);
  EXPECT_EQ(qp.destination_qpn, Qpn{0x1a});
  EXPECT_EQ(qp.timeout, 17);
  EXPECT_EQ(qp.retry_count, 7);
  EXPECT_EQ(qp.access, kRemoteWrite | kRemoteRead | kRemoteAtomic);
  EXPECT_EQ(messages[0].transaction, 0x2ef0422e0);
}

TEST_F(Handshake, RejectsWithNoListenerOrNoProcess) {
  Connect(kService + 1);
  RunFor(0s);
  EXPECT_EQ(ReasonAt(a), RejectReason::kInvalidService);
  b.alive = false;
  Connect();
  RunFor(0s);
  EXPECT_THAT(a.kinds(), ElementsAre(kRejected, kRejected));
  EXPECT_EQ(ReasonAt(a), RejectReason::kInvalidService);
  EXPECT_EQ(b.manager.connection_count(), 0);
}

TEST_F(Handshake, RepeatsALostRejectionWithoutAskingAgain) {
  b.react = [&](const Event& event) {
    EXPECT_EQ(b.manager.Reject(event.id, {.private_data = {42}}), Status::kOk);
    b.manager.Destroy(event.id);
  };
  LoseFirst("REJ");
  Connect();
  RunFor(1s);
  EXPECT_THAT(names, ElementsAre("REQ", "REJ", "REQ", "REJ"));
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest));
  EXPECT_EQ(std::get<Rejection>(a.events.at(0).body).private_data[0], 42);
}

TEST_F(Handshake, GivesUpOnSilenceAfterLinuxWould) {
  fate = [](const std::string&) { return std::vector<Duration>(); };
  Connect();
  RunFor(68s);
  EXPECT_THAT(a.kinds(), IsEmpty());
  RunFor(5s);
  EXPECT_THAT(a.kinds(), ElementsAre(kTimedOut));
  EXPECT_LT(names.size(), 30);
}

TEST_F(Handshake, WaitsForASlowListener) {
  Stall(b);
  Connect();
  RunFor(5min);
  EXPECT_EQ(names.at(2), "MRA");
  EXPECT_EQ(b.manager.Accept(b.events.at(0).id, {}), Status::kOk);
  RunFor(0s);
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest, kEstablished));
}

TEST_F(Handshake, RetriesWhileTheBacklogIsFull) {
  b.busy = true;
  Connect();
  RunFor(1s);
  EXPECT_THAT(b.kinds(), IsEmpty());
  b.busy = false;
  RunFor(2s);
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest, kEstablished));
}

TEST_F(Handshake, TellsTheListenerOfAnAbandonedRequest) {
  Stall(b);
  a.manager.Destroy(Connect());
  RunFor(0s);
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest, kRejected));
  EXPECT_EQ(ReasonAt(b), RejectReason::kTimeout);
  EXPECT_EQ(b.manager.Accept(b.events[0].id, {}), Status::kInvalid);
}

TEST_F(Handshake, TakesADisconnectForTheLostRtu) {
  LoseFirst("RTU");
  const Id id = Connect();
  RunFor(0s);
  a.manager.Destroy(id);
  RunFor(0s);
  EXPECT_THAT(b.kinds(), ElementsAre(kRequest, kEstablished, kDisconnected));
  EXPECT_EQ(a.manager.connection_count(), 0);
}

TEST_F(Handshake, KeepsADisconnectThatComesBeforeTheRtu) {
  LoseFirst("RTU");
  Connect();
  RunFor(0s);
  EXPECT_EQ(b.manager.Disconnect(b.events.at(0).id), Status::kOk);
  RunFor(100ms);
  EXPECT_THAT(a.kinds(), ElementsAre(kReply, kDisconnected));
}

TEST_F(Handshake, IgnoresADisconnectFromAnotherSource) {
  const Id id = Connect();
  RunFor(0s);
  const Mad mad =
      Encode({.sender = id, .receiver = b.events.at(0).id, .body = DisconnectRequest{}});
  b.manager.OnDatagram({a.listener, b.manager.home()}, mad);
  EXPECT_EQ(b.events.back().kind, kEstablished);
  b.manager.OnDatagram({a.manager.home(), b.manager.home()}, mad);
  EXPECT_EQ(b.events.back().kind, kDisconnected);
}

TEST_F(Handshake, ResolvesADatagramServiceOnce) {
  LoseFirst("SIDR_REP");
  a.manager.Resolve(b.listener, {.service_id = kService});
  RunFor(1s);
  a.manager.Resolve(b.listener, {.service_id = kService + 1});
  RunFor(1s);
  EXPECT_THAT(b.kinds(), ElementsAre(kLookup));
  EXPECT_EQ(std::get<LookupReply>(a.events.at(0).body).qpn, Qpn{0x300});
  EXPECT_EQ(std::get<LookupReply>(a.events.at(1).body).status, LookupStatus::kUnsupported);
}

TEST(Manager, NoticesAKilledPeerWithOneProbeForAllConnections) {
  Peers peers({.probe_interval = 1s});
  Cooperate(peers.a);
  Cooperate(peers.b);
  for (int i = 0; i < 2; ++i) peers.a.manager.Connect(peers.b.listener, {.service_id = kService});
  peers.RunFor(0s);
  peers.b.alive = false;
  peers.RunFor(1s);
  EXPECT_EQ(std::ranges::count(peers.names, "PROBE"), 1);
  EXPECT_THAT(peers.a.kinds(), ElementsAre(kReply, kReply, kDisconnected, kDisconnected));
  peers.RunFor(2s);
  EXPECT_EQ(peers.a.manager.NextDeadline(), kNever);
}

TEST(Manager, GivesAMissingListenerTimeToAppear) {
  Peers peers;
  Cooperate(peers.b);
  peers.b.alive = false;
  peers.a.manager.Connect(peers.b.listener, {.service_id = kService}, 900ms);
  peers.a.manager.Connect(peers.b.listener, {.service_id = kService + 1}, 900ms);
  peers.RunFor(300ms);
  peers.b.alive = true;
  peers.RunFor(600ms);
  EXPECT_THAT(peers.a.kinds(), ElementsAre(kReply));
  peers.RunFor(100ms);
  EXPECT_THAT(peers.a.kinds(), ElementsAre(kReply, kRejected));
}

TEST(Manager, RejectsARequestFromAQpThatIsStillConnectedAndEndsTheOldConnection) {
  Peers peers;
  Cooperate(peers.a);
  Cooperate(peers.b);
  const Request request = {.service_id = kService, .qp = {.qpn = Qpn{77}}};
  peers.a.manager.Connect(peers.b.listener, request);
  peers.RunFor(10ms);
  peers.a.manager.Connect(peers.b.listener, request);
  peers.RunFor(10ms);
  ASSERT_THAT(peers.a.kinds(), ElementsAre(kReply, kRejected, kDisconnected));
  EXPECT_EQ(std::get<Rejection>(peers.a.events[1].body).reason, RejectReason::kStale);
}

TEST(Manager, AnswersStandardRoceAtItsOnePort) {
  Peers peers({.standard_roce = true});
  Cooperate(peers.b);
  peers.b.manager.OnDatagram({{peers.a.listener.ip, 0xd872}, peers.b.manager.home()},
                             FromHex(kLinuxReq));
  peers.RunFor(0s);
  EXPECT_EQ(peers.routes.at(0).destination.port, kRocePort);
}

TEST(Manager, BoundsWhatAFloodOfRequestsCanHold) {
  Peers peers({.max_half_open = 8, .max_remembered = 4});
  peers.fate = [](const std::string&) { return std::vector<Duration>(); };
  const auto request = [&](uint32_t sender) {
    peers.b.manager.OnDatagram({peers.a.manager.home(), peers.b.listener},
                               Encode({.sender = Id{sender}, .body = Request{kService}}));
  };
  for (uint32_t sender = 1; sender <= 1000; ++sender) request(sender);
  ASSERT_EQ(peers.b.manager.connection_count(), 8);
  for (const Event& event : peers.b.events) peers.b.manager.Destroy(event.id);
  for (uint32_t sender = 1; sender <= 8; ++sender) request(sender);
  EXPECT_EQ(peers.b.manager.connection_count(), 4);  // the oldest four were forgotten
}

TEST(Manager, ReportsEachStepOnceUnderLossDuplicationAndDelay) {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Peers peers;
    std::mt19937 random(seed);
    peers.fate = [&](const std::string&) {
      std::vector<Duration> copies(std::array{0, 1, 1, 1, 2}[random() % 5]);
      for (Duration& delay : copies) delay = 1ms * (random() % 8 ? 1 : random() % 3000);
      return copies;
    };
    Cooperate(peers.a);
    Cooperate(peers.b);
    const Id active = peers.a.manager.Connect(peers.b.listener, {.service_id = kService});
    while (peers.a.events.empty()) peers.RunFor(10ms);
    const Id passive = peers.b.events.at(0).id;
    if (seed % 3 != 0) (void)peers.a.manager.Disconnect(active);
    if (seed % 3 != 1) (void)peers.b.manager.Disconnect(passive);
    peers.RunFor(2min);
    ASSERT_THAT(peers.a.kinds(), ElementsAre(kReply, kDisconnected, kTimeWaitOver));
    ASSERT_THAT(peers.b.kinds(), ElementsAre(kRequest, kEstablished, kDisconnected, kTimeWaitOver));
    peers.a.manager.Destroy(active);
    peers.b.manager.Destroy(passive);
    ASSERT_EQ(peers.a.manager.connection_count() + peers.b.manager.connection_count(), 0);
  }
}

}  // namespace
}  // namespace softrvt::rvt::cm
