#include "rvt/core/inbox.h"

#include <cinttypes>

#include "rvt/core/qp.h"
#include "rvt/wire/bytes.h"

namespace softrvt::rvt {

Inbox::Inbox(Qp& qp) : qp_(qp), receives_(&qp.receives), cq_(qp.init.receive_cq), pd_(qp.init.pd) {}

void Inbox::Select(Srq& srq) {
  receives_ = xrc_srq_ = &srq;
  cq_ = srq.cq;
  pd_ = srq.pd();
}

// RC-109
void Inbox::LoseSrq() {
  Discard();
  xrc_srq_ = nullptr;
  receives_ = &qp_.receives;
}

Inbox::Outcome Inbox::Invalid(const Header& header, const char* why) const {
  qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn()}, "the peer's %s at PSN %#x %s",
                        header.info().name, header.psn, why);
  return Outcome::kInvalid;
}

Inbox::Outcome Inbox::Place(const Packet& packet) {
  const Header& header = packet.header;
  const OpcodeInfo& info = header.info();
  if (family_ != (info.first ? Family::kUnknown : info.family)) {
    return Invalid(header, "does not follow from the packet before it");
  }
  const uint32_t mtu = qp_.attributes.mtu;
  if (info.last ? packet.payload.size() > mtu : packet.payload.size() != mtu) {
    return Invalid(header, "has the wrong size: do both ends use the same path_mtu?");
  }

  Outcome outcome = Outcome::kPlaced;
  if (info.first) outcome = info.family == Family::kSend ? BeginSend() : BeginWrite(header);
  if (outcome != Outcome::kPlaced) return outcome;
  outcome = info.family == Family::kSend ? Scatter(packet.payload) : PlaceWrite(packet);
  if (outcome != Outcome::kPlaced || !info.last) return outcome;
  if (info.ieth && !Invalidate(Key{header.immediate})) return Outcome::kDenied;
  Finish(header);
  return outcome;
}

bool Inbox::Invalidate(Key key) {
  const Claimant peer{qp_.qpn(), pd_, Holder::kIncomingWrite};
  return qp_.memory.Invalidate(peer, key) == WcStatus::kSuccess;
}

Inbox::Outcome Inbox::PlaceDatagram(const Packet& packet, const IpAddress& source, Bytes grh) {
  Outcome outcome = BeginSend();
  if (outcome == Outcome::kPlaced) outcome = Scatter(grh);
  if (outcome == Outcome::kPlaced) outcome = Scatter(packet.payload);
  if (outcome == Outcome::kPlaced) Finish(packet.header, Load32(&source.bytes[12]));
  return outcome;
}

bool Inbox::TakeReceive() {
  if (!has_receive_) has_receive_ = receives_->Take(receive_);
  return has_receive_;
}

Inbox::Outcome Inbox::BeginSend() {
  if (!TakeReceive()) return Outcome::kNoReceive;
  const Claimant by{qp_.qpn(), receives_->pd(), Holder::kReceive, receive_.id, receive_.wr_id};
  if (!buffers_.Reference(qp_.memory, by, receive_.sges, kLocalWrite)) return Outcome::kBadReceive;
  family_ = Family::kSend;
  return Outcome::kPlaced;
}

Inbox::Outcome Inbox::Scatter(Bytes bytes) {
  const uint64_t room = std::min<uint64_t>(buffers_.length(), kMaxMessageBytes);
  if (placed_ + bytes.size() > room) {
    qp_.env.events.Report({ProblemKind::kTransport, qp_.qpn(), receive_.id, receive_.wr_id},
                          "a message of at least %zu bytes%s arrived for a receive of %" PRIu64,
                          placed_ + bytes.size(),
                          qp_.init.type == QpType::kUd ? ", with its GRH," : "", room);
    return Outcome::kTooLong;
  }
  if (!buffers_.Write(qp_.memory, placed_, bytes)) return Outcome::kBadReceive;
  placed_ += bytes.size();
  buffers_.ReleaseFirst(placed_);
  return Outcome::kPlaced;
}

Inbox::Outcome Inbox::BeginWrite(const Header& header) {
  if (!(qp_.attributes.access & kRemoteWrite)) {
    return Invalid(header, "is refused: the QP lacks REMOTE_WRITE access");
  }
  if (!qp_.ReferenceForPeer(Holder::kIncomingWrite, header.reth, target_)) return Outcome::kDenied;
  family_ = Family::kWrite;
  return Outcome::kPlaced;
}

Inbox::Outcome Inbox::PlaceWrite(const Packet& packet) {
  const OpcodeInfo& info = packet.header.info();
  const size_t left = target_.length() - placed_;
  if (info.last ? packet.payload.size() != left : packet.payload.size() > left) {
    return Invalid(packet.header, "does not fit the length in its RETH");
  }
  if (info.immediate && !TakeReceive()) {
    if (info.first && qp_.env.Planted(Mutant::kRnrReferenceLeak)) target_.Leak();
    if (info.first) AbandonMessage();
    return Outcome::kNoReceive;
  }
  if (!qp_.memory.Write(target_, placed_, packet.payload)) return Outcome::kDenied;
  placed_ += packet.payload.size();
  return Outcome::kPlaced;
}

void Inbox::Finish(const Header& last, uint32_t source_address) {
  const OpcodeInfo& info = last.info();
  const bool send = info.family == Family::kSend;
  ++(send ? qp_.env.served.sends : qp_.env.served.writes);
  if (!send && !info.immediate) return AbandonMessage();

  Cq::Entry entry = EntryFor(send ? Operation::kReceive : Operation::kReceiveWriteWithImmediate,
                             WcStatus::kSuccess);
  Completion& completion = entry.completion;
  completion.solicited = last.solicited;
  completion.length = placed_;
  if (info.immediate) completion.immediate = last.immediate;
  if (info.ieth) completion.invalidated = Key{last.immediate};
  if (last.transport == Transport::kUd) {
    completion.source_qpn = last.source;
    completion.source_address = source_address;
    completion.has_grh = !(last.without_grh && qp_.init.infiniband);
  }
  AbandonMessage();
  Complete(entry);
}

Cq::Entry Inbox::EntryFor(Operation operation, WcStatus status) const {
  return {{.wr_id = receive_.wr_id,
           .id = receive_.id,
           .time = qp_.env.clock.now(),
           .qpn = qp_.qpn(),
           .status = status,
           .operation = operation}};
}

void Inbox::Complete(const Cq::Entry& entry) {
  has_receive_ = false;
  qp_.env.events.Emit(Topic::kWork, [&](Observer& o) { o.OnRetired(entry.completion); });
  qp_.Complete(*cq_, entry);
}

void Inbox::AbandonMessage() {
  family_ = Family::kUnknown;
  placed_ = 0;
  buffers_.Release();
  target_.Release();
}

void Inbox::Fail(WcStatus status) {
  AbandonMessage();
  if (has_receive_) Complete(EntryFor(Operation::kReceive, status));
}

void Inbox::FlushPosted() {
  while (!qp_.shares_receives() && TakeReceive()) Fail(WcStatus::kFlushed);
}

void Inbox::Discard() {
  AbandonMessage();
  if (!std::exchange(has_receive_, false)) return;
  qp_.env.events.Emit(Topic::kWork, [&](Observer& o) { o.OnDiscarded(qp_.qpn(), receive_.id); });
}

}  // namespace softrvt::rvt
