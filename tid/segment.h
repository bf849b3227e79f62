#pragma once

#include <algorithm>
#include <array>

#include "rvt/wire/psn.h"
#include "tid/wire.h"

namespace softrvt::tid {

// The TID entries that map one segment, in the order in which they are filled.
class TidList {
 public:
  static constexpr size_t kMaxEntries = 64;
  static constexpr uint32_t kMaxEntryPages = 2047;
  static constexpr uint32_t kMaxEntryBytes = 2 << 20;  // what OFFSET can reach

  // Empty unless the list maps `length` bytes in whole packets (TID-20, TID-21).
  static std::optional<TidList> Parse(rvt::Bytes bytes, uint32_t length, uint32_t page_bytes,
                                      uint32_t mtu);
  size_t wire_bytes() const { return count_ * sizeof(uint32_t); }
  void Store(uint8_t* to) const;

  void Add(uint16_t tid, uint32_t pages);
  size_t size() const { return count_; }
  uint16_t TidAt(size_t index) const { return entries_[index] >> 22; }

  Placement PlacementOf(uint32_t offset, uint32_t page_bytes) const;

 private:
  static uint32_t PagesOf(uint32_t entry) { return entry & kMaxEntryPages; }

  std::array<uint32_t, kMaxEntries> entries_{};
  size_t count_ = 0;
};

// One segment, as both its sink and its source see it. Its packets count from 0.
struct Segment {
  rvt::Psn psn;         // the IB PSN of its RESP, or of a READ's first packet
  uint32_t offset = 0;  // in the buffer that it fills or is read from
  uint32_t length = 0;
  uint32_t packets = 0;
  uint32_t resync_npkts = 0;  // how many came before `first` (TID-63)
  FlowPsn first;
  rvt::Qpn flow_qp{};
  TidList entries;

  FlowPsn PsnOf(uint32_t packet) const { return first + (packet - resync_npkts); }
  bool fits_its_generation() const {
    return first.sequence() + packets <= FlowPsn::kResyncSequence;
  }

  std::optional<uint32_t> PacketAt(FlowPsn at) const {
    const uint32_t distance = at.sequence() - first.sequence();
    if (at.generation() != first.generation() || distance >= packets - resync_npkts)
      return std::nullopt;
    return resync_npkts + distance;
  }

  uint32_t BytesOf(uint32_t packet, uint32_t mtu) const {
    return std::min(mtu, length - packet * mtu);
  }

  // Gives the packets from `received` on the flow PSNs from `next`, and returns the one after them.
  FlowPsn Renumber(uint32_t received, FlowPsn next) {
    resync_npkts = received;
    first = next;
    return next + (packets - received);
  }
};

}  // namespace softrvt::tid
