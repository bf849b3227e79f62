#include "check/live/shadow.h"

#include <algorithm>
#include <cstring>

namespace softrvt::check {
namespace {

constexpr rvt::MrId kNoRegion{};

// Brings `copy` up to date, and returns the span from the first to the last byte that differed.
Range Reconcile(uint64_t address, rvt::Bytes actual, uint8_t* copy) {
  if (std::memcmp(actual.data(), copy, actual.size()) == 0) return {};
  size_t first = 0;
  size_t end = actual.size();
  while (actual[first] == copy[first]) ++first;
  while (actual[end - 1] == copy[end - 1]) --end;
  std::memcpy(copy, actual.data(), actual.size());
  return {address + first, address + end};
}

}  // namespace

template <typename Visit>
void Shadow::ForEachCopy(Range range, Visit visit) {
  if (range.empty()) return;
  for (auto it = FirstEndingAfter(range.begin); it != pieces_.end() && it->first < range.end;
       ++it) {
    auto& [begin, piece] = *it;
    const Range part = range.Within({begin, piece.end});
    if (piece.copy) visit(piece, part, piece.copy.get() + (part.begin - begin));
  }
}

void Shadow::Hold(Range range, Role role) {
  Verify(range);
  SplitAt(range.end);
  auto it = SplitAt(range.begin);
  for (uint64_t address = range.begin; address < range.end; ++it) {
    if (it == pieces_.end() || it->first > address) {
      const uint64_t end = it == pieces_.end() ? range.end : std::min(it->first, range.end);
      it = pieces_.emplace_hint(it, address, Copy({address, end}));
    }
    ++it->second.holders[rvt::Raw(role)];
    address = it->second.end;
  }
}

void Shadow::VerifyBeforeRelease(Range range, Role role) {
  ForEachCopy(range, [&](Piece& piece, Range part, uint8_t* copy) {
    if (piece.holders[rvt::Raw(role)] == 1) Verify(piece, part, copy);
  });
}

void Shadow::Release(Range range, Role role) {
  SplitAt(range.end);
  for (auto it = SplitAt(range.begin); it != pieces_.end() && it->first < range.end;) {
    auto& holders = it->second.holders;
    --holders[rvt::Raw(role)];
    it = holders[0] + holders[1] == 0 ? pieces_.erase(it) : std::next(it);
  }
  JoinAt(range.begin);
  JoinAt(range.end);
}

bool Shadow::HoldsAny(Range range) {
  const auto it = FirstEndingAfter(range.begin);
  return it != pieces_.end() && it->first < range.end;
}

void Shadow::Verify(Range range) {
  ForEachCopy(range, [&](Piece& piece, Range part, uint8_t* copy) { Verify(piece, part, copy); });
}

void Shadow::DeviceRead(uint64_t address, rvt::Bytes bytes) {
  ForEachCopy({address, address + bytes.size()}, [&](Piece& piece, Range part, uint8_t* copy) {
    const rvt::Bytes actual = bytes.subspan(part.begin - address, part.size());
    Tell(Damage::kChanged, piece, Reconcile(part.begin, actual, copy));
  });
}

void Shadow::DeviceWrote(uint64_t address, rvt::Bytes bytes) {
  ForEachCopy({address, address + bytes.size()}, [&](Piece&, Range part, uint8_t* copy) {
    std::memcpy(copy, &bytes[part.begin - address], part.size());
  });
}

void Shadow::DeviceChanged(Range range) {
  ForEachCopy(range, [&](Piece& piece, Range part, uint8_t* copy) {
    if (!memory_.ReadMemory(kNoRegion, part.begin, {copy, part.size()})) piece.copy = nullptr;
  });
}

Shadow::Pieces::iterator Shadow::FirstEndingAfter(uint64_t address) {
  const auto next = pieces_.upper_bound(address);
  return next != pieces_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

// Returns the first piece at or after `address`.
Shadow::Pieces::iterator Shadow::SplitAt(uint64_t address) {
  const auto it = FirstEndingAfter(address);
  if (it == pieces_.end() || it->first >= address) return it;
  auto& [begin, head] = *it;
  Piece tail = head;
  if (head.copy) tail.copy = {head.copy, head.copy.get() + (address - begin)};
  head.end = address;
  return pieces_.emplace_hint(std::next(it), address, std::move(tail));
}

// Undoes a split, or a long-lived range would be cut ever finer by those that come and go.
void Shadow::JoinAt(uint64_t address) {
  const auto it = pieces_.find(address);
  if (it == pieces_.end() || it == pieces_.begin()) return;
  auto& [begin, head] = *std::prev(it);
  const Piece& tail = it->second;
  const bool one_allocation =
      !head.copy.owner_before(tail.copy) && !tail.copy.owner_before(head.copy);
  if (head.end != address || head.holders != tail.holders || !one_allocation) return;
  head.end = tail.end;
  pieces_.erase(it);
}

// Memory that is not there is the engine's to report, if work ever reaches it.
Shadow::Piece Shadow::Copy(Range range) {
  std::shared_ptr<uint8_t[]> copy(new (std::nothrow) uint8_t[range.size()]);
  if (!copy || !memory_.ReadMemory(kNoRegion, range.begin, {copy.get(), range.size()})) {
    return {.end = range.end};
  }
  return {.end = range.end, .copy = std::move(copy)};
}

void Shadow::Verify(Piece& piece, Range range, uint8_t* copy) {
  // AMD's string copy is ten times slower between nearly equal offsets into their pages.
  const size_t start = (range.begin + kPage / 2 - reinterpret_cast<uintptr_t>(&scratch_)) % kPage;
  Range changed;
  for (uint64_t done = 0; done < range.size(); done += kChunk) {
    const auto actual = std::span(scratch_).subspan(start, std::min(kChunk, range.size() - done));
    if (!memory_.ReadMemory(kNoRegion, range.begin + done, actual)) {
      piece.copy = nullptr;
      return Tell(Damage::kUnmapped, piece, {range.begin + done, range.end});
    }
    const Range more = Reconcile(range.begin + done, actual, copy + done);
    if (!more.empty()) changed = {changed.empty() ? more.begin : changed.begin, more.end};
  }
  Tell(Damage::kChanged, piece, changed);
}

void Shadow::Tell(Damage damage, const Piece& piece, Range range) {
  if (range.empty()) return;
  for (const Role role : {Role::kSource, Role::kSink}) {
    if (piece.holders[rvt::Raw(role)] > 0) listener_(damage, role, range);
  }
}

}  // namespace softrvt::check
