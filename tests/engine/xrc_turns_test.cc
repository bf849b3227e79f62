// Two engines that serve one XRC QP in turns, as two processes do (RC-110).
#include <gtest/gtest.h>

#include "rvt/wire/header.h"
#include "tests/engine/pair.h"

namespace softrvt::rvt::testing {
namespace {

constexpr Qpn kQpn{0x100};
constexpr Xrcd kDomain{1};
constexpr uint32_t kMtu = 1024, kFirstPsn = 0xfffffe;

using Packets = std::vector<std::vector<uint8_t>>;

Packets Drain(Node& node) {
  Packets packets;
  PacketBatch batch(16 * kMaxPacketBytes, 16);
  node.engine.Transmit(batch);
  for (const OutgoingPacket& packet : batch.packets()) {
    packets.emplace_back(packet.bytes.begin(), packet.bytes.end());
  }
  return packets;
}

class XrcTurns : public ::testing::Test {
 protected:
  XrcTurns() {
    for (const int i : {0, 1}) {
      copies[i] = &Connect(nodes[i], requester, {.xrcd = kDomain});
      nodes[i].engine.CreateSrq({.xrcd = kDomain, .number = Srqn(i + 1), .cq = nodes[i].cq});
    }
  }

  static Qp& Connect(Node& node, const Node& peer, QpInit init) {
    init.qpn = kQpn;
    init.type = QpType::kXrc;
    Qp& qp = *node.engine.CreateQp(init);
    QpAttributes attributes{.access = kRemoteWrite,
                            .route = {node.endpoint, peer.endpoint},
                            .destination_qpn = kQpn,
                            .mtu = kMtu,
                            .rq_psn = kFirstPsn,
                            .sq_psn = kFirstPsn};
    for (const QpState state : {QpState::kInit, QpState::kRtr, QpState::kRts}) {
      attributes.state = state;
      EXPECT_EQ(node.engine.ModifyQp(qp, attributes), Status::kOk);
    }
    return qp;
  }

  Packets Write(Qp& from, int to, uint32_t packets) {
    const Sge sge = requester.At(0, packets * kMtu);
    const SendRequest request = {.operation = Operation::kWrite,
                                 .sges = {&sge, 1},
                                 .rkey = nodes[to].key,
                                 .remote_srq = Srqn(to + 1)};
    EXPECT_EQ(requester.engine.PostSend(from, request), Status::kOk);
    return Drain(requester);
  }

  void Deliver(int to, Bytes bytes) {
    if (const int last = std::exchange(turn, to); last != to) {
      nodes[to].engine.GoOnFrom(*copies[to], nodes[last].engine.ProgressOf(*copies[last]));
    }
    const IncomingPacket packet = {bytes, {requester.endpoint, nodes[to].endpoint}};
    nodes[to].engine.Receive({&packet, 1});
  }

  Header AnswerOf(int node) {
    const Packets packets = Drain(nodes[node]);
    EXPECT_EQ(packets.size(), 1U);
    return packets.empty() ? Header() : ParsePacket(packets[0]).value_or(Packet()).header;
  }

  Node requester{{}, 1};
  Node nodes[2] = {{{}, 2}, {{}, 2}};
  Qp& sender = Connect(requester, nodes[0], {.send_cq = requester.cq, .max_send_wr = 8});
  Qp* copies[2] = {};
  int turn = 0;
};

TEST_F(XrcTurns, Rc110PsnsAndMsnsRunOn) {
  for (uint32_t i = 0; i < 4; ++i) {
    const int node = static_cast<int>(i % 2);
    Deliver(node, Write(sender, node, 1).at(0));
    EXPECT_FALSE(nodes[node].engine.ProgressOf(*copies[node]).at_rest);
    const Header ack = AnswerOf(node);
    EXPECT_TRUE(ack.aeth.is_ack() && nodes[node].engine.ProgressOf(*copies[node]).at_rest);
    EXPECT_EQ(ack.psn, (kFirstPsn + i) & kMask24);
    EXPECT_EQ(ack.aeth.msn, i + 1);
  }
}

TEST_F(XrcTurns, Rc110AGapDrawsOneNak) {
  Write(sender, 0, 1);
  Deliver(0, Write(sender, 0, 1).at(0));
  EXPECT_EQ(AnswerOf(0).aeth.syndrome, Raw(NakCode::kSequence));
  Deliver(1, Write(sender, 1, 1).at(0));
  EXPECT_TRUE(Drain(nodes[1]).empty());
}

TEST_F(XrcTurns, Rc106AMessageInOneEngineKeepsTheOtherOut) {
  Deliver(0, Write(sender, 0, 2).at(0));
  requester.engine.DestroyQp(sender);
  Qp& rogue = Connect(requester, nodes[0], {.send_cq = requester.cq, .max_send_wr = 8});
  Deliver(1, Write(rogue, 1, 1).at(0));  // a duplicate, which leaves the message alone
  EXPECT_TRUE(AnswerOf(1).aeth.is_ack());
  Deliver(1, Write(rogue, 1, 1).at(0));
  EXPECT_EQ(AnswerOf(1).aeth.syndrome, Raw(NakCode::kInvalidRequest));
}

}  // namespace
}  // namespace softrvt::rvt::testing
