#pragma once

#include "rvt/core/packet_writer.h"

namespace softrvt::rvt {

// Packets of one size that are built together, so that they share the work on their headers and
// one guarded access to memory. They start as copies of the packet that a writer has begun.
class PacketRun {
 public:
  // `payload` is the end of that packet, after finished headers, and needs no pad. The run has
  // `wanted` packets if the writer has room for them, and at least one.
  PacketRun(PacketWriter& writer, const Route& route, MutableBytes payload, size_t wanted);

  size_t size() const { return size_; }
  // Its headers may be changed from the PSN on.
  MutableBytes operator[](size_t index) const {
    return {first_.data() + index * first_.size(), first_.size()};
  }
  // Once the headers are final: where each payload goes, with the ICRC so far.
  std::span<CrcSlot> Payloads();
  // In order, once the payload is filled. Packets that are not finished are forgotten.
  void Finish(size_t index, const PacketTag& tag);

 private:
  static constexpr size_t kMaxPackets = 64;

  PacketWriter& writer_;
  const Route& route_;
  const MutableBytes first_;
  const size_t header_bytes_;
  const size_t size_;
  std::array<CrcSlot, kMaxPackets> payloads_;
};

}  // namespace softrvt::rvt
