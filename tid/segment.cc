#include "tid/segment.h"

#include "rvt/invariant.h"
#include "rvt/wire/bytes.h"

namespace softrvt::tid {

std::optional<TidList> TidList::Parse(rvt::Bytes bytes, uint32_t length, uint32_t page_bytes,
                                      uint32_t mtu) {
  TidList list;
  list.count_ = bytes.size() / sizeof(uint32_t);
  if (bytes.size() != list.wire_bytes() || list.count_ > kMaxEntries) return std::nullopt;
  uint64_t mapped = 0;
  for (size_t i = 0; i < list.count_; ++i) {
    list.entries_[i] = rvt::LoadLittle32(&bytes[i * sizeof(uint32_t)]);
    const uint32_t entry_bytes = PagesOf(list.entries_[i]) * page_bytes;
    mapped += entry_bytes;
    if (entry_bytes == 0 || entry_bytes > kMaxEntryBytes) return std::nullopt;
    if (mapped < length && entry_bytes % mtu != 0) return std::nullopt;
  }
  if (mapped < length) return std::nullopt;
  return list;
}

void TidList::Store(uint8_t* to) const {
  for (size_t i = 0; i < count_; ++i) rvt::StoreLittle32(to + i * sizeof(uint32_t), entries_[i]);
}

void TidList::Add(uint16_t tid, uint32_t pages) {
  constexpr uint32_t kBothSlots = 3;
  SOFTRVT_INVARIANT(count_ < kMaxEntries && pages <= kMaxEntryPages);
  entries_[count_++] = uint32_t{tid} << 22 | kBothSlots << 20 | pages;
}

Placement TidList::PlacementOf(uint32_t offset, uint32_t page_bytes) const {
  size_t i = 0;
  for (; offset >= PagesOf(entries_[i]) * page_bytes; ++i)
    offset -= PagesOf(entries_[i]) * page_bytes;
  SOFTRVT_INVARIANT(i < count_);
  return {TidAt(i), static_cast<uint8_t>(entries_[i] >> 20 & 3), offset};
}

}  // namespace softrvt::tid
