#include "rvt/core/packet_run.h"

#include <algorithm>
#include <cstring>

#include "rvt/wire/bytes.h"
#include "rvt/wire/icrc.h"

namespace softrvt::rvt {

PacketRun::PacketRun(PacketWriter& writer, const Route& route, MutableBytes payload, size_t wanted)
    : writer_(writer),
      route_(route),
      first_(writer.packet_),
      header_bytes_(payload.data() - first_.data()),
      size_(std::clamp<size_t>(wanted, 1, std::min(writer.RoomForCopies(), kMaxPackets))) {
  for (size_t i = 1; i < size_; ++i) std::memcpy((*this)[i].data(), first_.data(), header_bytes_);
}

std::span<CrcSlot> PacketRun::Payloads() {
  const uint32_t shared = IcrcOfFirst(kPsnOffset, route_, first_);
  for (size_t i = 0; i < size_; ++i) {
    const MutableBytes covered = (*this)[i].first(first_.size() - kIcrcBytes);
    payloads_[i] = {covered.subspan(header_bytes_),
                    Crc32(shared, covered.first(header_bytes_).subspan(kPsnOffset))};
  }
  return std::span(payloads_).first(size_);
}

void PacketRun::Finish(size_t index, const PacketTag& tag) {
  StoreLittle32((*this)[index].last(kIcrcBytes).data(), payloads_[index].crc);
  writer_.Release(route_, tag);
}

}  // namespace softrvt::rvt
