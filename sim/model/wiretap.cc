#include "sim/model/wiretap.h"

#include <algorithm>

#include "rvt/wire/header.h"

namespace softrvt::sim {
namespace {

using rvt::PacketKind;

bool IsSamePacket(const rvt::PacketTag& a, const rvt::PacketTag& b) {
  return a.qpn == b.qpn && a.kind == b.kind && a.work_ordinal == b.work_ordinal &&
         a.offset == b.offset && a.attempt == b.attempt;
}

}  // namespace

FaultLog& Wiretap::LogOf(const rvt::PacketTag& tag) {
  const End* sender = ledger_.EndOf(tag.qpn);
  return sender ? *sender->faults : ledger_.management_faults();
}

void Wiretap::NoteSent(End& sender, const rvt::PacketTag& tag) {
  if (tag.kind == PacketKind::kOpfnRequest) {
    sender.opfn_asked_at = std::min(sender.opfn_asked_at, ledger_.now());
    sender.opfn_answered_at = rvt::kNever;
  }
  while (sender.started < sender.posted && sender.requests[sender.started]->cid <= tag.work.cid) {
    Request& request = *sender.requests[sender.started++];
    request.first_sent = ledger_.now();
    request.plain_message = tag.kind == PacketKind::kSend || tag.kind == PacketKind::kWrite;
    const uint32_t mtu = sender.attributes.mtu, peer_mtu = sender.peer->attributes.mtu;
    if (mtu != peer_mtu && !request.work->is_local() && request.length > std::min(mtu, peer_mtu)) {
      sender.faults->mtu_exceeded = true;
      sender.psns_in_dispute |= request.work->operation == rvt::Operation::kRead;
    }
  }
}

void Wiretap::OnFault(net::HostIndex, const rvt::OutgoingPacket& packet, const net::Fault& fault) {
  End* sender = ledger_.EndOf(packet.tag.qpn);
  if (sender) NoteSent(*sender, packet.tag);
  if (fault.action == net::Action::kPass || fault.action == net::Action::kCut) return;
  FaultLog& log = LogOf(packet.tag);
  const bool duplicate = fault.action == net::Action::kDuplicate;
  log.duplicates += duplicate;
  log.disturbances.push_back(ledger_.now());
  if (sender && fault.action != net::Action::kDrop) {
    stragglers_.push_back({packet.tag, &log, log.disturbances.size() - 1, duplicate ? 2 : 1,
                           fault.action == net::Action::kCorrupt});
  }
}

void Wiretap::OnLost(net::HostIndex, const rvt::OutgoingPacket& packet, net::Loss) {
  Land(packet.tag);
  LogOf(packet.tag).disturbances.push_back(ledger_.now());
}

// With links or hosts this slow, a request and its answer can miss the timeout with nothing lost.
void Wiretap::OnLaunched(net::HostIndex, const rvt::OutgoingPacket& packet, rvt::Time arrival) {
  constexpr int kTurnsQueued = 16;
  const End* sender = ledger_.EndOf(packet.tag.qpn);
  if (!sender) return;
  arrival += kTurnsQueued * (sender->host_tick + sender->peer->host_tick);
  const auto is_late_for = [&](const End& end) {
    const uint8_t timeout = end.attributes.timeout;
    return timeout != 0 && arrival - ledger_.now() > rvt::AckTimeoutOf(timeout) / 4;
  };
  if (is_late_for(*sender) || is_late_for(*sender->peer)) {
    sender->faults->disturbances.push_back(arrival);
  }
}

void Wiretap::OnDelivered(net::HostIndex, const rvt::OutgoingPacket& packet) {
  const End* sender = ledger_.EndOf(packet.tag.qpn);
  if (sender && Land(packet.tag)) NoteAnswer(*sender->peer, packet);
}

bool Wiretap::Land(const rvt::PacketTag& tag) {
  const auto straggler = std::ranges::find_if(
      stragglers_, [&](const Straggler& other) { return IsSamePacket(other.tag, tag); });
  if (straggler == stragglers_.end()) return true;
  const bool corrupt = straggler->corrupt;
  straggler->log->disturbances[straggler->entry] = ledger_.now();
  if (--straggler->copies == 0) stragglers_.erase(straggler);
  return !corrupt;
}

void Wiretap::NoteAnswer(End& requester, const rvt::OutgoingPacket& packet) {
  using enum PacketKind;
  const PacketKind kind = packet.tag.kind;
  if (kind == kOpfnResponse) requester.opfn_answered_at = ledger_.now();
  if (kind != kAck && kind != kNak && kind != kRnrNak) return;
  const uint32_t wire = rvt::ParsePacket(packet.bytes).value().header.psn;
  const rvt::Psn psn = requester.newest_answer.value_or(rvt::Psn(wire)).Nearest(wire);
  if (requester.newest_answer >= psn) return;
  requester.newest_answer = psn;
  if (kind == kAck) requester.acknowledged_at = ledger_.now();
}

}  // namespace softrvt::sim
