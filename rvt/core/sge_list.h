#pragma once

#include <vector>

#include "rvt/core/memory.h"

namespace softrvt::rvt {

struct SgePosition {
  size_t index = 0;
  uint32_t offset = 0;
  friend bool operator==(const SgePosition&, const SgePosition&) = default;
};

// A work request's buffers as one run of bytes, with a reference for each that is not empty.
// It keeps no cursor: every packet, first or repeated, finds its place from its offset.
class SgeList {
 public:
  // All or nothing (RC-84).
  bool Reference(Memory& memory, const Claimant& by, std::span<const Sge> sges, Access needed);
  void Release() { pieces_.clear(); }
  void ReleaseFirst(uint32_t bytes);  // the buffers that lie wholly within them (RC-85)

  bool holds(MrId mr) const;
  uint64_t length() const { return pieces_.empty() ? 0 : pieces_.back().end; }

  // Where the byte at `offset` lies, among the SGEs that are not empty (RC-31).
  SgePosition RestartSge(uint32_t offset) const;

  bool Read(Memory& memory, uint32_t offset, MutableBytes into, uint32_t* crc) const;
  // Fills slots of one size in turn, and returns how many it could.
  size_t Read(Memory& memory, uint32_t offset, std::span<CrcSlot> slots) const;
  bool Write(Memory& memory, uint32_t offset, Bytes from) const;

 private:
  struct Piece {
    MrRef reference;
    uint64_t end = 0;  // in the run
  };

  template <typename Span, typename Copy>
  bool Walk(uint32_t offset, Span bytes, Copy copy) const;

  std::vector<Piece> pieces_;
};

}  // namespace softrvt::rvt
