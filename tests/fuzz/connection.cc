// Two engines with live RC, TID RDMA and UC connections. The input posts work, loses and repeats
// packets, and alters or invents others, always under a valid ICRC. GuardedNode checks every access
// to memory.
#include <deque>
#include <tuple>

#include "rvt/wire/bytes.h"
#include "rvt/wire/icrc.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/guarded_node.h"
#include "tid/wire.h"

namespace softrvt::fuzz {
namespace {

using rvt::Operation;
using rvt::QpState;
using rvt::Raw;

constexpr uint32_t kMtu = 256, kFirstQpn = 0x100, kFirstPsn = 0xfffffa;
constexpr rvt::QpType kQpTypes[] = {rvt::QpType::kRc, rvt::QpType::kRc, rvt::QpType::kUc};
constexpr size_t kQps = std::size(kQpTypes), kRemembered = 32, kMostInFlight = 256;

// So small that a few packets reach segment ends, sync points and empty pools.
constexpr tid::Config kTinyTid = {.page_bytes = kMtu,
                                  .min_transfer_bytes = 2 * kMtu,
                                  .segment_pages = 3,
                                  .entry_pages = 2,
                                  .max_write = 2,
                                  .max_read = 2,
                                  .flows = 1,
                                  .entries = 5,
                                  .flow_packets = 10};

struct Datagram {
  size_t to = 0;
  std::vector<uint8_t> bytes;
};

class Run {
 public:
  explicit Run(Input& input) : input_(input) {
    for (size_t qp = 0; qp < kQps; ++qp) {
      for (GuardedNode& node : nodes_) {
        node.engine.CreateQp({.qpn = QpnOf(qp),
                              .type = kQpTypes[qp],
                              .send_cq = node.cq,
                              .receive_cq = node.cq,
                              .max_send_wr = 8,
                              .max_receive_wr = 8,
                              .signal_all = true});
      }
      Connect(qp);
    }
  }

  void Step() {
    const size_t choice = input_.Below(12), side = input_.Below(2);
    switch (choice) {
      case 0:
        return PostSend(side);
      case 1:
        return PostReceive(side);
      case 2:
        return Carry(1 + input_.Below(16));
      case 3:
        return (void)TakeNext();  // and lose it
      case 4:
        return Deliver(Altered(TakeNext()));
      case 5:
        return Deliver(Altered(Recall()));
      case 6:
        return Deliver(Invented(side));
      case 7:
        return DeliverFromStranger(Recall());
      case 8:
        return PassTime();
      case 9:
        return Connect(input_.Below(kQps));
      case 10:
        return nodes_[side].BindWindow(QpOf(side, input_.Below(kQps)));
      default:
        return nodes_[side].Revoke();
    }
  }

  void CollectOutput() {
    for (size_t side = 0; side < 2; ++side) {
      rvt::Engine& engine = nodes_[side].engine;
      for (rvt::Completion polled[16]; engine.PollCq(*nodes_[side].cq, polled) > 0;) {
      }
      while (engine.HasOutput() && in_flight_.size() < kMostInFlight) {
        batch_.Clear();
        engine.Transmit(batch_);
        for (const rvt::OutgoingPacket& packet : batch_.packets()) {
          Check(rvt::ParsePacket(packet.bytes) && rvt::IcrcMatches(packet.route, packet.bytes),
                "the engine sends well-formed packets");
          in_flight_.push_back({1 - side, {packet.bytes.begin(), packet.bytes.end()}});
        }
      }
    }
  }

  void Finish() {
    for (size_t side = 0; side < 2; ++side) {
      rvt::Engine& engine = nodes_[side].engine;
      std::ignore = engine.DescribeWaits();
      for (size_t qp = 0; qp < kQps; ++qp) engine.DestroyQp(QpOf(side, qp));
      const rvt::Usage left = engine.usage();
      Check(left.mr_references == 0 && left.budget_bytes == 0 && left.tid_entries == 0 &&
                left.tid_flows == 0 && left.waiting_qps == 0,
            "nothing stays in use once the QPs are gone");
    }
  }

 private:
  static rvt::Qpn QpnOf(size_t qp) { return rvt::Qpn(kFirstQpn + qp); }
  rvt::Qp& QpOf(size_t side, size_t qp) { return *nodes_[side].engine.FindQp(QpnOf(qp)); }
  rvt::Route RouteTo(size_t side) const {
    return {nodes_[1 - side].endpoint, nodes_[side].endpoint};
  }

  // Resets both ends, and lets RC negotiate TID RDMA.
  void Connect(size_t qp) {
    for (size_t side = 0; side < 2; ++side) {
      rvt::QpAttributes attributes{.access = GuardedNode::kEveryRight,
                                   .route = RouteTo(1 - side),
                                   .destination_qpn = QpnOf(qp),
                                   .mtu = kMtu,
                                   .rq_psn = kFirstPsn,
                                   .sq_psn = kFirstPsn,
                                   .timeout = 8,
                                   .retry_count = 3,
                                   .rnr_retry = 3,
                                   .min_rnr_timer = 1,
                                   .max_rd_atomic = 3,
                                   .max_dest_rd_atomic = 3};
      for (const QpState state : {QpState::kReset, QpState::kInit, QpState::kRtr, QpState::kRts}) {
        attributes.state = state;
        Check(nodes_[side].engine.ModifyQp(QpOf(side, qp), attributes) == rvt::Status::kOk,
              "a QP can always be reset and connected");
      }
    }
    std::ignore = nodes_[0].engine.PostSend(QpOf(0, qp), {.operation = Operation::kWrite});
    Carry(12);
  }

  uint32_t ChooseLength() {
    return input_.Below(2) ? input_.Below(2 * kMtu) : kMtu * input_.Below(18);
  }

  // Near a region, with its key or a neighbour's.
  rvt::Reth ChooseTarget(size_t side) {
    const auto role = static_cast<Role>((Raw(Role::kOpen) + input_.Below(kRoles)) % kRoles);
    const uint64_t address = GuardedNode::AddressOf(role) + kMtu * input_.Below(17);
    return {address + input_.Number<int8_t>(), nodes_[side].RemoteKeyOf(role), ChooseLength()};
  }

  rvt::Sge LocalSge(size_t side, Role role, uint32_t length) const {
    return {GuardedNode::AddressOf(role), length, nodes_[side].LocalKeyOf(role)};
  }

  void PostSend(size_t side) {
    rvt::Qp& qp = QpOf(side, input_.Below(kQps));
    const auto operation = static_cast<Operation>(input_.Below(Raw(Operation::kAtomicWrite) + 1));
    const rvt::Reth target = ChooseTarget(1 - side);
    const bool atomic = operation > Operation::kRead;
    const rvt::Sge sge = LocalSge(side, operation >= Operation::kRead ? Role::kSink : Role::kSource,
                                  atomic ? sizeof(uint64_t) : target.length);
    const size_t sges = operation == Operation::kAtomicWrite ? 0 : 1;
    std::ignore = nodes_[side].engine.PostSend(qp, {.operation = operation,
                                                    .sges = {&sge, sges},
                                                    .invalidate = target.rkey,
                                                    .remote_address = target.address,
                                                    .rkey = target.rkey});
  }

  void PostReceive(size_t side) {
    const rvt::Sge sge = LocalSge(side, Role::kSink, ChooseLength());
    std::ignore =
        nodes_[side].engine.PostReceive(QpOf(side, input_.Below(kQps)), {.sges = {&sge, 1}});
  }

  Datagram TakeNext() {
    if (in_flight_.empty()) return {};
    if (history_.size() == kRemembered) history_.pop_back();
    history_.push_front(std::move(in_flight_.front()));
    in_flight_.pop_front();
    return history_.front();
  }

  Datagram Recall() {
    return history_.empty() ? Datagram() : history_[input_.Below(history_.size())];
  }

  void Carry(size_t packets) {
    for (CollectOutput(); packets > 0 && !in_flight_.empty(); --packets, CollectOutput()) {
      Deliver(TakeNext());
    }
  }

  // Changes 32-bit words of the headers or of a TID list, or the length.
  Datagram Altered(Datagram datagram) {
    std::vector<uint8_t>& bytes = datagram.bytes;
    for (size_t changes = input_.Below(4); changes > 0; --changes) {
      const size_t at = 4 * input_.Below(16), how = input_.Below(5);
      if (how == 0 || bytes.size() < at + 4) {
        bytes.resize(4 * input_.Below(128));
      } else if (how == 1) {
        rvt::Store32(&bytes[at], rvt::Load32(&bytes[at]) + input_.Number<int8_t>());
      } else if (how == 2) {
        const size_t place = input_.Below(4);
        bytes[at + place] ^= input_.Number<uint8_t>();
      } else if (how == 3 && bytes.size() >= at + 16) {
        ChooseTarget(datagram.to).Store(&bytes[at]);
      } else {
        rvt::Store32(&bytes[at], input_.Number<uint32_t>());
      }
    }
    return datagram;
  }

  // A standard packet near the PSN that its QP expects.
  Datagram Invented(size_t side) {
    const size_t qp = input_.Below(kQps);
    const rvt::QpAttributes now = nodes_[side].engine.QueryQp(QpOf(side, qp));
    const bool reliable = kQpTypes[qp] == rvt::QpType::kRc;
    rvt::Header header{.transport = reliable ? rvt::Transport::kRc : rvt::Transport::kUc,
                       .opcode = static_cast<rvt::Opcode>(input_.Below(32)),
                       .ack_request = input_.Below(2) == 0,
                       .destination = QpnOf(qp),
                       .reth = ChooseTarget(side),
                       .aeth = {input_.Number<uint8_t>(), input_.Number<uint8_t>()}};
    const bool response = header.info().family == rvt::Family::kResponse;
    header.psn = ((response ? now.sq_psn : now.rq_psn) + input_.Number<int8_t>()) & rvt::kMask24;
    header.immediate = Raw(header.reth.rkey);
    if (input_.Below(8) == 7) {
      header.reth = {.address = tid::kOpfnAddress};
      header.compare = header.original = input_.Number<uint64_t>();
    }
    const size_t payload = input_.Pick<size_t>({0, kMtu, 8, header.reth.length, kMtu + 1, 1});
    Datagram datagram{side, std::vector<uint8_t>(64)};
    datagram.bytes.resize(WriteHeader(header, payload, datagram.bytes.data()) + payload +
                          rvt::PadFor(payload) + rvt::kIcrcBytes);
    return datagram;
  }

  void Deliver(Datagram datagram) { DeliverAlong(RouteTo(datagram.to), datagram); }

  void DeliverAlong(const rvt::Route& route, Datagram& datagram) {
    if (datagram.bytes.size() >= rvt::kBthBytes + rvt::kIcrcBytes) SealIcrc(route, datagram.bytes);
    // A copy of the exact size, so that a sanitizer sees a read past the end.
    const std::vector<uint8_t> exact = datagram.bytes;
    const rvt::IncomingPacket packet{exact, route};
    nodes_[datagram.to].engine.Receive({&packet, 1});
  }

  void DeliverFromStranger(Datagram datagram) {
    GuardedNode& node = nodes_[datagram.to];
    rvt::Route route = RouteTo(datagram.to);
    if (input_.Below(2)) {
      ++route.source.port;
    } else {
      route.source.ip.bytes.back() = 99;
    }
    const auto state = [&] {
      return std::tuple(node.accesses, node.engine.HasOutput(), node.engine.NextDeadline(),
                        node.engine.usage().mr_references);
    };
    const auto before = state();
    const uint64_t drops = node.drops;
    DeliverAlong(route, datagram);
    Check(state() == before && node.drops == drops + 1, "a stranger's packet is only counted");
  }

  void PassTime() {
    const rvt::Time next =
        std::min(nodes_[0].engine.NextDeadline(), nodes_[1].engine.NextDeadline());
    if (next == rvt::kNever) return;
    for (GuardedNode& node : nodes_) {
      node.engine.SetTime(next);
      node.engine.RunTimers();
    }
  }

  Input& input_;
  const rvt::Config config_{.send_window_bytes = 8 << 10, .sink_budget_bytes = 8 << 10};
  GuardedNode nodes_[2] = {{config_, kTinyTid, 1}, {config_, kTinyTid, 2}};
  rvt::PacketBatch batch_{2 * rvt::kMaxPacketBytes, 8};
  std::deque<Datagram> in_flight_;
  std::deque<Datagram> history_;  // newest first
};

}  // namespace
}  // namespace softrvt::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  softrvt::fuzz::Input input(data, size);
  softrvt::fuzz::Run run(input);
  while (!input.empty()) {
    run.Step();
    run.CollectOutput();
  }
  run.Finish();
  return 0;
}
