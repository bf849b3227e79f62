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

  // Returns the place for the payload. A packet that is begun but not finished is forgotten.
  MutableBytes Begin(const Header& header, size_t payload_bytes);
  void Finish(const Route& route, const PacketTag& tag);

  void Forward(const ParkedPacket& packet);  // from the outbox to the batch

 private:
  void Append(size_t size, const Route& route, const PacketTag& tag);

  Environment& environment_;
  PacketBatch* batch_ = nullptr;
  Outbox* outbox_ = nullptr;
  std::vector<uint8_t> parked_;
  MutableBytes packet_;
  size_t pad_ = 0;
};

}  // namespace softrvt::rvt
