#include "rvt/core/packet_writer.h"

#include <cstring>

#include "rvt/wire/bytes.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {

MutableBytes PacketWriter::Begin(const Header& header, size_t payload_bytes) {
  constexpr size_t kMaxFraming = 64;
  if (batch_ == nullptr) parked_.resize(kMaxFraming + payload_bytes);
  const MutableBytes space = batch_ != nullptr ? batch_->NextSpace() : parked_;
  const size_t header_bytes = WriteHeader(header, payload_bytes, space.data());
  pad_ = PadFor(payload_bytes);
  icrc_.reset();
  packet_ = space.first(header_bytes + payload_bytes + pad_ + kIcrcBytes);
  if (pad_ > 0) std::memset(&packet_[header_bytes + payload_bytes], 0, kIcrcBytes);
  return packet_.subspan(header_bytes, payload_bytes);
}

uint32_t* PacketWriter::IcrcBefore(MutableBytes tail, const Route& route) {
  constexpr size_t kShortestTail = 512;
  if (tail.size() < kShortestTail || pad_ > 0) return nullptr;
  return &icrc_.emplace(IcrcOfFirst(tail.data() - packet_.data(), route, packet_));
}

void PacketWriter::Finish(const Route& route, const PacketTag& tag) {
  if (icrc_) {
    StoreLittle32(packet_.last(kIcrcBytes).data(), *icrc_);
  } else {
    const bool skip_pad = environment_.Planted(Mutant::kIcrcSkipsPad);
    SealIcrc(route, skip_pad ? packet_.first(packet_.size() - pad_) : packet_);
  }
  Release(route, tag);
}

void PacketWriter::Release(const Route& route, const PacketTag& tag) {
  if (batch_ != nullptr) return Append(packet_.size(), route, tag);
  parked_.resize(packet_.size());
  outbox_->Push({std::exchange(parked_, {}), route, tag});
}

void PacketWriter::Forward(const ParkedPacket& packet) {
  std::memcpy(batch_->NextSpace().data(), packet.bytes.data(), packet.bytes.size());
  Append(packet.bytes.size(), packet.route, packet.tag);
}

void PacketWriter::Append(size_t size, const Route& route, const PacketTag& tag) {
  SOFTRVT_INVARIANT(!batch_->full() && size <= kMaxPacketBytes);
  const OutgoingPacket& packet = batch_->Append(size, route, tag);
  environment_.events.Emit(Topic::kPackets, [&](Observer& o) { o.OnPacketSent(packet); });
}

}  // namespace softrvt::rvt
