// What a bad packet may do to an engine: be counted, and nothing else.
#include <gtest/gtest.h>
#include <malloc.h>

#include "net/fault/random.h"
#include "rvt/cm/manager.h"
#include "rvt/wire/icrc.h"
#include "tests/engine/pair.h"
#include "tid/wire.h"
#include "trace/counters.h"

extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace softrvt::rvt::testing {
namespace {

constexpr Qpn kFirstQpn{0x100};

size_t HeapBytes() {
  if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

std::vector<uint8_t> Build(const Header& header, size_t payload_bytes = 0) {
  std::vector<uint8_t> bytes(64);
  bytes.resize(WriteHeader(header, payload_bytes, bytes.data()) + payload_bytes + kIcrcBytes);
  return bytes;
}

void Deliver(Node& to, const Endpoint& from, std::vector<uint8_t> bytes, bool seal = true) {
  const Route route{from, to.endpoint};
  if (seal) SealIcrc(route, bytes);
  const IncomingPacket packet{bytes, route};
  to.engine.Receive({&packet, 1});
}

class BadPackets : public ::testing::Test {
 protected:
  BadPackets() {
    pair_.a.engine.Subscribe(counter_, {Topic::kPackets});
    pair_.b.engine.Subscribe(counter_, {Topic::kPackets});
  }

  // What is added to the heap by a second round of packets, after a first has filled every pool.
  template <typename Send>
  int64_t GrowthFrom(int packets, Send send) {
    size_t before = 0;
    for (int round = 0; round < 2; ++round) {
      before = HeapBytes();
      for (int i = 0; i < packets; ++i) {
        send();
        for (batch_.Clear(); pair_.b.engine.HasOutput(); batch_.Clear()) {
          pair_.b.engine.Transmit(batch_);
        }
      }
    }
    return static_cast<int64_t>(HeapBytes() - before);
  }

  trace::Counters counters_;
  trace::Counter counter_{counters_};
  Pair pair_;
  PacketBatch batch_{kMaxPacketBytes, 1};
  net::Random random_{1};
};

TEST_F(BadPackets, EveryDropIsCountedByItsCause) {  // RC-07
  using enum DropCause;
  pair_.Connect(QpType::kRc);
  pair_.Connect(QpType::kUc);
  pair_.Connect(QpType::kUd);
  ASSERT_EQ(pair_.b.engine.ModifyQp(pair_.Connect().b, {.state = QpState::kReset}), Status::kOk);
  pair_.Settle();
  const Qpn rc = kFirstQpn, uc{0x101}, ud{0x102}, reset{0x103}, absent{0x104};
  const tid::Header data{
      .opcode = tid::Opcode::kWriteData, .destination = Qpn{0x800000}, .verbs_qp = rc};
  std::vector<uint8_t> tid_data = Build(BthOf(data), tid::kHeaderBytes + 1024);
  WriteHeader(data, &tid_data[kBthBytes]);

  const std::pair<DropCause, std::vector<uint8_t>> cases[] = {
      {kMalformed, Build({.opcode = Opcode{0x1f}, .destination = rc})},
      {kBadIcrc, Build({.destination = rc})},
      {kBadPkey, Build({.pkey = 1, .destination = rc})},
      {kUnknownQp, Build({.destination = absent})},
      {kWrongSource, Build({.destination = rc})},
      {kWrongQpState, Build({.destination = reset})},
      {kWrongTransport, Build({.transport = Transport::kUc, .destination = rc})},
      {kBadQkey, Build({.transport = Transport::kUd, .destination = ud, .qkey = 1})},
      {kUndeliverable, Build({.transport = Transport::kUc, .destination = uc})},
      {kStaleTid, tid_data},
  };
  static_assert(std::size(cases) == kDropCauses);
  for (const auto& [cause, bytes] : cases) {
    auto expected = counters_.drops_by_cause;
    ++expected[Raw(cause)];
    Deliver(pair_.b, (cause == kWrongSource ? pair_.b : pair_.a).endpoint, bytes,
            cause != kBadIcrc);
    EXPECT_EQ(counters_.drops_by_cause, expected) << Name(cause);
    EXPECT_FALSE(pair_.b.engine.HasOutput()) << Name(cause);
  }
}

// Just ahead of each packet, delivers the same from another address and from another port.
class Stranger final : public Observer {
 public:
  explicit Stranger(Node& target) : target_(target) {}

  void OnPacketSent(const OutgoingPacket& packet) override {
    const auto before = State();
    for (const Endpoint& source : {Endpoint{IpAddress::V4(127, 0, 0, 9), kRocePort},
                                   Endpoint{packet.route.source.ip, kRocePort + 1}}) {
      Deliver(target_, source, {packet.bytes.begin(), packet.bytes.end()});
    }
    EXPECT_TRUE(State() == before) << Name(packet.tag.kind);
  }

 private:
  std::tuple<std::vector<uint8_t>, std::string, Time, uint32_t> State() const {
    const Engine& engine = target_.engine;
    return {target_.memory, engine.DescribeWaits(), engine.NextDeadline(),
            engine.QueryQp(*engine.FindQp(kFirstQpn)).rq_psn};
  }

  Node& target_;
};

TEST_F(BadPackets, OneFromAnotherAddressChangesNothing) {  // RC-07, TID-30
  Stranger to_a(pair_.a), to_b(pair_.b);
  pair_.a.engine.Subscribe(to_b, {Topic::kPackets});
  pair_.b.engine.Subscribe(to_a, {Topic::kPackets});
  const Pair::Qps qps = pair_.Connect();
  pair_.Negotiate(qps);
  for (const uint32_t bytes : {2048, 256 << 10}) {
    pair_.Post(qps.a, Operation::kWrite, bytes);
    pair_.Post(qps.a, Operation::kRead, bytes, 0, 512 << 10);
  }
  pair_.Post(qps.a, Operation::kFetchAdd, 8);
  pair_.Settle();

  const std::vector<Completion> completions = pair_.a.Poll();
  ASSERT_EQ(completions.size(), 5);
  for (const Completion& each : completions) EXPECT_EQ(each.status, WcStatus::kSuccess);
  EXPECT_GT(counters_[PacketKind::kTidWriteData] * counters_[PacketKind::kTidReadResponse], 0);
  EXPECT_EQ(counters_[DropCause::kWrongSource], 2 * counters_.packets_sent);
  EXPECT_EQ(counters_.retransmits, 0);
}

TEST_F(BadPackets, AFloodOfJunkGrowsNoMemory) {
  constexpr int kPackets = 20'000;
  const Pair::Qps qps = pair_.Connect();
  pair_.Negotiate(qps);
  const uint64_t received = counters_.packets_received;
  const int64_t growth = GrowthFrom(kPackets, [&] {
    // From the peer it is out of sequence, so it draws NAKs and does not end the connection.
    const bool from_peer = random_.Chance(0.5);
    const Endpoint anywhere{IpAddress::V4(127, 1, random_.Next(), random_.Next()), kRocePort};
    const Header header{.opcode = static_cast<Opcode>(random_.Below(Raw(Opcode::kAck))),
                        .ack_request = true,
                        .destination = random_.Pick({kFirstQpn, Qpn(random_.Below(kMask24))}),
                        .psn = static_cast<uint32_t>(random_.Between(0x1000, 0x700000))};
    Deliver(pair_.b, from_peer ? pair_.a.endpoint : anywhere, Build(header, 4 * random_.Below(64)),
            random_.Chance(0.9));
  });
  EXPECT_LT(growth, 4096);
  EXPECT_EQ(counters_.packets_received - received, 2 * kPackets);
  pair_.Post(qps.a, Operation::kWrite, 8);
  pair_.Settle();
  EXPECT_EQ(pair_.a.Poll().at(0).status, WcStatus::kSuccess);
}

class SilentListener final : public cm::Client {
 public:
  cm::Admission Admit(uint64_t service_id, Bytes) override {
    return service_id == 1 ? cm::Admission::kAdmit : cm::Admission::kNoListener;
  }
  void OnEvent(const cm::Event&) override {}
  uint64_t Random() override { return random_.Next(); }

 private:
  net::Random random_{2};
};

TEST_F(BadPackets, AFloodOfConnectionRequestsGrowsNoMemory) {
  const cm::Config config{.home = pair_.b.endpoint};
  SilentListener listener;
  cm::Manager manager(config, pair_.b.engine, listener);
  uint32_t requests = 0;
  const int64_t growth = GrowthFrom(4 * config.max_half_open, [&] {
    const cm::Request request{.service_id = ++requests % 2, .qp = {.qpn = kFirstQpn}};
    const Endpoint source{IpAddress::V4(127, 1, requests >> 8, requests), kRocePort};
    manager.OnDatagram({source, pair_.b.endpoint},
                       cm::Encode({.sender = cm::Id{requests}, .body = request}));
  });
  EXPECT_LT(growth, 4096);
  EXPECT_EQ(manager.connection_count(), config.max_half_open);
}

}  // namespace
}  // namespace softrvt::rvt::testing
