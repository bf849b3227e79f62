#include "rvt/unreliable/unreliable.h"

#include <algorithm>

#include "rvt/core/message.h"
#include "rvt/wire/bytes.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {
namespace {

using Grh = std::array<uint8_t, kGrhBytes>;

// RoCEv2 puts the packet's IP header there, an IPv4 one in the last 20 bytes.
Grh RoceGrh(const Route& route, size_t packet_bytes) {
  constexpr size_t kUdpBytes = 8;
  uint8_t headers[kMaxNetworkHeaderBytes];
  const size_t ip_bytes =
      std::min<size_t>(WriteNetworkHeaders(route, packet_bytes, headers) - kUdpBytes, kGrhBytes);
  Grh grh{};
  std::copy_n(headers, ip_bytes, grh.end() - ip_bytes);
  return grh;
}

// It has the layout of an IPv6 header, whatever the GIDs look like.
Grh InfinibandGrh(const Route& route, size_t packet_bytes) {
  constexpr uint8_t kBthFollows = 0x1b, kHopLimit = 1;
  Grh grh{};
  Store32(&grh[0], 0x60000000 | route.traffic_class << 20);
  Store32(&grh[4], packet_bytes << 16 | kBthFollows << 8 | kHopLimit);
  std::ranges::copy(route.source.ip.bytes, &grh[8]);
  std::ranges::copy(route.destination.ip.bytes, &grh[24]);
  return grh;
}

class UnreliableService : public Service {
 public:
  explicit UnreliableService(Qp& qp) : qp_(qp), r_psn_(qp.attributes.rq_psn) {}

  bool Build(PacketWriter& writer) final {
    if (!qp_.sends.has_started_work()) {
      if (qp_.sends.Next() == nullptr) return false;
      qp_.sends.Start();
      offset_ = 0;
    }
    const SendQueue::Index index = qp_.sends.s_last();
    const Wqe& wqe = qp_.sends[index];
    Header header{.psn = s_psn_};
    if (!Address(wqe, header)) return Fail(WcStatus::kLocalLength);
    if (!BuildMessagePacket(writer, qp_, index, offset_, header, /*retransmission=*/false)) {
      return Fail(WcStatus::kLocalProtection);
    }
    s_psn_ = (s_psn_ + 1) & kMask24;
    offset_ += qp_.attributes.mtu;
    if (header.info().last) qp_.sends.RetireOldest();
    return true;
  }

  void OnReadyToSend(QpState before) final {
    if (before == QpState::kRtr) s_psn_ = qp_.attributes.sq_psn;
  }

  void Stop() final {}

  void QueryPsns(QpAttributes& attributes) const final {
    attributes.rq_psn = r_psn_;
    if (attributes.state > QpState::kRtr) attributes.sq_psn = s_psn_;
  }

 protected:
  // Fills in where the packet goes. False if the transport cannot carry a message this long.
  virtual bool Address(const Wqe& wqe, Header& header) const = 0;

  Reception Conclude(Inbox::Outcome outcome) {
    using enum Inbox::Outcome;
    if (outcome == kTooLong || outcome == kBadReceive) {
      qp_.FailReceives(outcome == kTooLong ? WcStatus::kLocalLength : WcStatus::kLocalProtection);
      return std::nullopt;
    }
    if (outcome == kPlaced) return std::nullopt;
    if (outcome == kNoReceive) {
      qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn()},
                            "a message was dropped, because no receive was posted");
    }
    qp_.inbox.AbandonMessage();
    return DropCause::kUndeliverable;
  }

  Qp& qp_;
  uint32_t r_psn_;

 private:
  bool Fail(WcStatus status) {
    qp_.FailSends(status);
    return false;
  }

  uint32_t s_psn_ = 0;
  uint32_t offset_ = 0;
};

class UcService final : public UnreliableService {
 public:
  using UnreliableService::UnreliableService;

  // A gap loses the whole message, and the next FIRST or ONLY packet starts afresh.
  Reception Receive(const Packet& packet, const IncomingPacket&, bool) override {
    const Header& header = packet.header;
    if (header.info().first) {
      qp_.inbox.AbandonMessage();
    } else if (header.psn != r_psn_ || !qp_.inbox.in_message()) {
      return Conclude(Inbox::Outcome::kInvalid);
    }
    qp_.NoteFirstRequest();
    r_psn_ = (header.psn + 1) & kMask24;
    return Conclude(qp_.inbox.Place(packet));
  }

 private:
  bool Address(const Wqe&, Header& header) const override {
    header.transport = Transport::kUc;
    header.destination = qp_.attributes.destination_qpn;
    return true;
  }
};

class UdService final : public UnreliableService {
 public:
  using UnreliableService::UnreliableService;

  Reception Receive(const Packet& packet, const IncomingPacket& raw, bool) override {
    if (packet.header.qkey != qp_.attributes.qkey) return DropCause::kBadQkey;
    const Inbox::Outcome outcome =
        qp_.inbox.PlaceDatagram(packet, raw.route.source.ip, GrhOf(packet, raw));
    if (outcome != Inbox::Outcome::kTooLong) return Conclude(outcome);
    qp_.inbox.Fail(WcStatus::kLocalLength);  // anyone may send, so the QP goes on
    return std::nullopt;
  }

 private:
  Grh GrhOf(const Packet& packet, const IncomingPacket& raw) const {
    Route route = raw.route;
    route.source.ip = qp_.env.host.GidOf(route.source.ip);
    route.destination.ip = qp_.env.host.GidOf(route.destination.ip);
    if (!qp_.init.infiniband) return RoceGrh(route, raw.bytes.size());
    return packet.header.without_grh ? Grh{} : InfinibandGrh(route, raw.bytes.size());
  }

  bool Address(const Wqe& wqe, Header& header) const override {
    constexpr uint32_t kUseOwnQkey = 1U << 31;
    header.transport = Transport::kUd;
    header.destination = wqe.destination.qpn;
    header.source = qp_.qpn();
    header.without_grh = !wqe.destination.global;
    header.qkey = wqe.destination.qkey & kUseOwnQkey ? qp_.attributes.qkey : wqe.destination.qkey;
    if (wqe.length <= qp_.attributes.mtu) return true;
    qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn(), wqe.id, wqe.request.wr_id},
                          "a UD send of %u bytes is longer than the MTU, %u", wqe.length,
                          qp_.attributes.mtu);
    return false;
  }
};

}  // namespace

std::unique_ptr<Service> NewUcService(Qp& qp) { return std::make_unique<UcService>(qp); }
std::unique_ptr<Service> NewUdService(Qp& qp) { return std::make_unique<UdService>(qp); }

}  // namespace softrvt::rvt
