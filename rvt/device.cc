#include "rvt/device.h"

#include <algorithm>
#include <cstring>

#include "rvt/rc/connection.h"
#include "rvt/unreliable/unreliable.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {
namespace {

constexpr uint32_t kManagementQkey = 0x80010000;
constexpr uint16_t kPkeyMembershipBit = 0x8000;

QpType TypeFor(Transport transport) {
  return transport == Transport::kUd    ? QpType::kUd
         : transport == Transport::kUc  ? QpType::kUc
         : transport == Transport::kXrc ? QpType::kXrc
                                        : QpType::kRc;
}

bool IsOlder(const Qp* a, const Qp* b) { return a->ordinal() < b->ordinal(); }

}  // namespace

Device::Device(const Config& config, Host& host, Extension* extension)
    : env{config, host},
      memory(env),
      extension_(extension),
      sink_budget_(env, config.sink_budget_bytes, Budget::Scope::kAllPeers),
      windows_(config.send_window_bytes),
      inbound_windows_(config.sink_budget_bytes) {}

Qp* Device::FindQp(Qpn qpn) {
  const std::unique_ptr<Qp>* found = qps.Find(qpn);
  return found != nullptr ? found->get() : nullptr;
}

std::vector<Qp*> Device::QpsInCreationOrder() const {
  std::vector<Qp*> ordered;
  ordered.reserve(qps.entries().size());
  for (const auto& [qpn, qp] : qps.entries()) ordered.push_back(qp.get());
  std::ranges::sort(ordered, IsOlder);
  return ordered;
}

std::vector<Qp*> Device::UsersOf(const Region& region) {
  std::vector<Qp*> users;
  for (const MrRef* reference = region.references; reference != nullptr;
       reference = reference->next()) {
    users.push_back(FindQp(reference->qpn()));
  }
  std::ranges::sort(users, IsOlder);
  users.erase(std::unique(users.begin(), users.end()), users.end());
  return users;
}

std::unique_ptr<Service> Device::NewService(Qp& qp) {
  if (qp.init.type == QpType::kUc) return NewUcService(qp);
  if (qp.init.type == QpType::kUd) return NewUdService(qp);
  const Endpoint& peer = qp.attributes.route.destination;
  return std::make_unique<Connection>(qp, windows_.For(env, peer), inbound_windows_.For(env, peer),
                                      sink_budget_,
                                      qp.init.type == QpType::kRc ? extension_ : nullptr);
}

Srq* Device::FindSrq(Xrcd xrcd, Srqn number) {
  Srq* const* found = xrc_srqs.Find(number);
  return found != nullptr && (*found)->xrcd == xrcd ? *found : nullptr;
}

void Device::Receive(const IncomingPacket& packet, bool first_of_batch) {
  env.events.Emit(Topic::kPackets, [&](Observer& o) { o.OnPacketReceived(packet); });
  if (const Reception dropped = Steer(packet, first_of_batch)) {
    env.events.Emit(Topic::kPackets, [&](Observer& o) { o.OnPacketDropped(packet, *dropped); });
    env.events.Emit(Topic::kErrors, [&](Observer& o) { o.OnDropError(packet, *dropped); });
  }
  FailOverrunQps();
}

bool Device::IsIntact(const IncomingPacket& raw) const {
  if (env.config.standard_roce && raw.route.destination.ip.is_v4()) {
    return SolveIpId(raw.route, raw.bytes).has_value();
  }
  return IcrcMatches(raw.route, raw.bytes);
}

bool Device::IsFromPeer(const Qp& qp, const Endpoint& source) const {
  const Endpoint& peer = qp.attributes.route.destination;
  return source.ip == peer.ip && (source.port == peer.port || env.config.standard_roce);
}

// RC-07
Reception Device::Steer(const IncomingPacket& raw, bool first_of_batch) {
  Packet packet{.payload = raw.bytes};  // or it is all cleared with a slow `rep stos`
  if (!ParsePacket(raw.bytes, packet)) return DropCause::kMalformed;
  if (!IsIntact(raw)) return DropCause::kBadIcrc;
  const Header& header = packet.header;
  if ((header.pkey | kPkeyMembershipBit) != kDefaultPkey) return DropCause::kBadPkey;

  std::optional<Qpn> qpn = header.destination;
  if (header.transport == Transport::kVendor) {
    qpn = extension_ != nullptr ? extension_->DestinationOf(packet) : std::nullopt;
    if (!qpn) return DropCause::kMalformed;
  }
  if (qpn == kManagementQpn && management_agent != nullptr) {
    if (header.transport != Transport::kUd) return DropCause::kWrongTransport;
    if (header.qkey != kManagementQkey) return DropCause::kBadQkey;
    management_agent->OnDatagram(raw.route, packet.payload);
    return std::nullopt;
  }

  Qp* qp = FindQp(*qpn);
  if (qp == nullptr) {
    return qpn == kMulticastQpn ? SteerToGroup(packet, raw) : DropCause::kUnknownQp;
  }
  if (qp->init.type != TypeFor(header.transport)) return DropCause::kWrongTransport;
  if (!qp->takes_packets()) return DropCause::kWrongQpState;
  if (qp->init.type != QpType::kUd && !IsFromPeer(*qp, raw.route.source)) {
    return DropCause::kWrongSource;
  }
  return qp->service().Receive(packet, raw, first_of_batch);
}

// It counts as dropped only if no member takes it.
Reception Device::SteerToGroup(const Packet& packet, const IncomingPacket& raw) {
  if (packet.header.transport != Transport::kUd) return DropCause::kWrongTransport;
  Reception outcome = DropCause::kUnknownQp;
  for (const Qpn member : env.host.MembersOf(raw.route.destination.ip)) {
    Qp& qp = *FindQp(member);
    const Reception own =
        qp.takes_packets() ? qp.service().Receive(packet, raw, false) : DropCause::kWrongQpState;
    if (outcome) outcome = own;
  }
  return outcome;
}

// A QP's turn lasts until the batch is full, so that its packets form long runs of one size.
void Device::Transmit(PacketBatch& batch) {
  PacketWriter writer(env, batch);
  while (!batch.full()) {
    if (!outbox.empty()) {
      writer.Forward(outbox.front());
      outbox.PopFront();
      continue;
    }
    if (ready.empty()) return;
    Qp& qp = ready.front();
    qp.Unlink();
    while (qp.takes_packets() && qp.service().Build(writer)) {
      if (!batch.full()) continue;
      qp.Wake();
      break;
    }
    FailOverrunQps();
  }
}

void Device::SendManagementDatagram(const Route& route, Bytes mad, bool farewell) {
  ++management_datagrams_;
  PacketWriter writer(env, outbox);
  const MutableBytes payload =
      writer.Begin({.transport = Transport::kUd,
                    .opcode = Opcode::kSendOnly,
                    .destination = kManagementQpn,
                    .psn = static_cast<uint32_t>(management_datagrams_ & kMask24),
                    .qkey = kManagementQkey,
                    .source = kManagementQpn},
                   mad.size());
  std::memcpy(payload.data(), mad.data(), mad.size());
  writer.Finish(route, {.qpn = kManagementQpn,
                        .kind = PacketKind::kManagement,
                        .last = true,
                        .farewell = farewell,
                        .attempt = management_datagrams_});
}

// RC-79
void Device::FailOverrunQpsNow() {
  for (const Qpn qpn : std::exchange(overrun_qps, {})) {
    Qp* qp = FindQp(qpn);
    if (qp == nullptr || qp->state() == QpState::kError || qp->state() == QpState::kReset) continue;
    qp->FailReceives(WcStatus::kFlushed);
    qp->Raise(AsyncEvent::kQpFatal);
  }
}

Usage Device::usage() const {
  Usage usage{
      .mr_references = memory.references(),
      .budget_bytes = std::max(sink_budget_.used(), inbound_windows_.used()) + windows_.used(),
      .waiting_qps =
          sink_budget_.CountWaiters() + windows_.CountWaiters() + inbound_windows_.CountWaiters()};
  if (extension_ != nullptr) extension_->AddUsage(usage);
  return usage;
}

}  // namespace softrvt::rvt
