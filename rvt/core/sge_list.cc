#include "rvt/core/sge_list.h"

#include <algorithm>

namespace softrvt::rvt {

bool SgeList::Reference(Memory& memory, const Claimant& by, std::span<const Sge> sges,
                        Access needed) {
  Release();
  uint64_t end = 0;
  for (const Sge& sge : sges) {
    if (sge.length == 0) continue;
    Piece& piece = pieces_.emplace_back();
    piece.end = end += sge.length;
    if (!memory.Reference(by, sge, needed, piece.reference)) {
      Release();
      return false;
    }
  }
  return true;
}

void SgeList::ReleaseFirst(uint32_t bytes) {
  for (Piece& piece : pieces_) {
    if (piece.end > bytes) break;
    piece.reference.Release();
  }
}

bool SgeList::holds(MrId mr) const {
  return std::any_of(pieces_.begin(), pieces_.end(),
                     [&](const Piece& piece) { return piece.reference.holds(mr); });
}

SgePosition SgeList::RestartSge(uint32_t offset) const {
  size_t index = 0;
  uint64_t start = 0;
  while (index < pieces_.size() && pieces_[index].end <= offset) start = pieces_[index++].end;
  return {index, static_cast<uint32_t>(offset - start)};
}

template <typename Span, typename Copy>
bool SgeList::Walk(uint32_t offset, Span bytes, Copy copy) const {
  for (SgePosition at = RestartSge(offset); !bytes.empty(); at = {at.index + 1, 0}) {
    if (at.index == pieces_.size()) return false;
    const Piece& piece = pieces_[at.index];
    const size_t count = std::min<uint64_t>(bytes.size(), piece.end - offset);
    if (!copy(piece.reference, at.offset, bytes.first(count))) return false;
    bytes = bytes.subspan(count);
    offset += count;
  }
  return true;
}

bool SgeList::Read(Memory& memory, uint32_t offset, MutableBytes into, uint32_t* crc) const {
  return Walk(offset, into, [&](const MrRef& from, uint32_t at, MutableBytes part) {
    return memory.Read(from, at, part, crc);
  });
}

size_t SgeList::Read(Memory& memory, uint32_t offset, std::span<CrcSlot> slots) const {
  size_t filled = 0;
  while (filled < slots.size()) {
    CrcSlot& next = slots[filled];
    const uint32_t start = offset + filled * next.bytes.size();
    const SgePosition at = RestartSge(start);
    if (at.index == pieces_.size()) break;
    const Piece& piece = pieces_[at.index];
    const size_t inside = std::min((piece.end - start) / next.bytes.size(), slots.size() - filled);
    const size_t count =
        inside > 0 ? memory.Read(piece.reference, at.offset, slots.subspan(filled, inside))
                   : Read(memory, start, next.bytes, &next.crc);  // it spans several buffers
    filled += count;
    if (count < std::max<size_t>(inside, 1)) break;
  }
  return filled;
}

bool SgeList::Write(Memory& memory, uint32_t offset, Bytes from) const {
  return Walk(offset, from,
              [&](const MrRef& to, uint32_t at, Bytes part) { return memory.Write(to, at, part); });
}

}  // namespace softrvt::rvt
