#pragma once

#include "rvt/base/ring.h"
#include "rvt/core/environment.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt {

// Packets made outside Engine::Transmit, which have to leave even if their QP is gone by then.
struct ParkedPacket {
  std::vector<uint8_t> bytes;
  Route route;
  PacketTag tag;
};
using Outbox = Ring<ParkedPacket>;

// Frames packets straight into the driver's batch, or into the outbox.
class PacketWriter {
 public:
  PacketWriter(Environment& environment, PacketBatch& batch)
      : environment_(environment), batch_(&batch) {}
  PacketWriter(Environment& environment, Outbox& outbox)
      : environment_(environment), outbox_(&outbox) {}

  bool has_room() const { return batch_ == nullptr || !batch_->full(); }

  // Returns the place for the payload. A packet that is begun but not finished is forgotten.
  MutableBytes Begin(const Header& header, size_t payload_bytes);
  // The ICRC as far as `tail`, which ends the payload and follows finished headers. The caller
  // continues it while filling `tail`. Null if the tail is too short to gain by that.
  uint32_t* IcrcBefore(MutableBytes tail, const Route& route);
  void Finish(const Route& route, const PacketTag& tag);

  void Forward(const ParkedPacket& packet);  // from the outbox to the batch

 private:
  friend class PacketRun;

  size_t RoomForCopies() const { return batch_ != nullptr ? batch_->RoomFor(packet_.size()) : 1; }
  void Release(const Route& route, const PacketTag& tag);  // a sealed packet
  void Append(size_t size, const Route& route, const PacketTag& tag);

  Environment& environment_;
  PacketBatch* batch_ = nullptr;
  Outbox* outbox_ = nullptr;
  std::vector<uint8_t> parked_;
  MutableBytes packet_;
  size_t pad_ = 0;
  std::optional<uint32_t> icrc_;
};

}  // namespace softrvt::rvt
