#include "rvt/unreliable/unreliable.h"

#include <algorithm>

#include "rvt/core/message.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {
namespace {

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
    const Inbox::Outcome outcome = qp_.inbox.PlaceDatagram(packet, GrhOf(raw));
    if (outcome != Inbox::Outcome::kTooLong) return Conclude(outcome);
    qp_.inbox.Fail(WcStatus::kLocalLength);  // anyone may send, so the QP goes on
    return std::nullopt;
  }

 private:
  // RoCEv2 puts the packet's IP header there, an IPv4 one in the last 20 bytes.
  std::array<uint8_t, kGrhBytes> GrhOf(const IncomingPacket& raw) const {
    constexpr size_t kUdpBytes = 8;
    Route route = raw.route;
    route.source.ip = qp_.env.host.GidOf(route.source.ip);
    route.destination.ip = qp_.env.host.GidOf(route.destination.ip);
    uint8_t headers[kMaxNetworkHeaderBytes];
    const size_t ip_bytes = WriteNetworkHeaders(route, raw.bytes.size(), headers) - kUdpBytes;
    std::array<uint8_t, kGrhBytes> grh{};
    std::copy_n(headers, ip_bytes, grh.end() - ip_bytes);
    return grh;
  }

  bool Address(const Wqe& wqe, Header& header) const override {
    constexpr uint32_t kUseOwnQkey = 1U << 31;
    header.transport = Transport::kUd;
    header.destination = wqe.destination.qpn;
    header.source = qp_.qpn();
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
