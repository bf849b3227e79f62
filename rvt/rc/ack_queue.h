#pragma once

#include "rvt/base/ring.h"
#include "rvt/core/memory.h"
#include "rvt/wire/psn.h"

namespace softrvt::rvt {

// A request that needs more than an ACK. It stays as history, to answer its duplicates.
struct AckEntry {
  enum class Kind : uint8_t { kRead, kAtomic, kNegotiation, kExtension };

  Kind kind = Kind::kRead;
  Opcode opcode{};
  bool due = false;             // it has responses to send
  bool sent = false;            // its final response has been built, at least once
  bool unfinished = false;      // its data is still arriving (TID-83)
  bool ack_before = false;      // an ACK for first_psn - 1 goes ahead of it (RC-62)
  bool takes_resource = false;  // see ReadDepth
  Psn first_psn;
  Psn psn;  // where it starts now (RC-59)
  Psn lpsn;
  Psn next_psn;         // of the next response
  Psn unsent_psn;       // the first that no response has had
  uint32_t length = 0;  // from `psn` on
  uint64_t ordinal = 0;
  uint64_t result = 0;  // of an atomic
  MrRef mr;

  bool has_saved_result() const { return kind == Kind::kAtomic || kind == Kind::kNegotiation; }

  // After a response has been built. A READ lets go of its memory with the final one (RC-87).
  void MoveOn() {
    next_psn += 1;
    if (next_psn <= lpsn) return;
    due = false;
    sent = true;
    if (!unfinished) mr.Release();
  }
};

// The responder's last requests, oldest first.
class AckQueue {
 public:
  using Index = Ring<AckEntry>::Index;
  static constexpr size_t kExtensionEntries = 8;
  static constexpr size_t kCapacity = kMaxRdAtomic + kExtensionEntries;

  explicit AckQueue(const Environment& environment) : environment_(environment) {}

  AckEntry& operator[](Index index) { return entries_[index]; }
  Index oldest() const { return entries_.first(); }
  Index r_head() const { return entries_.limit(); }

  bool has_room() const;  // RC-55, TID-84
  Index Push(AckEntry entry);
  void Truncate(Index limit);  // forgets the entries from there on
  void Clear() { Truncate(oldest()); }

  // The newest entry that starts at or before `psn` (RC-56).
  std::optional<Index> FindPrevEntry(Psn psn) const;
  std::optional<Index> FindFirstAfter(Psn psn) const;

  // The entry to answer now (s_tail_ack_queue), if any has something to send.
  std::optional<Index> NextToAnswer() {
    for (; s_tail_ != r_head(); ++s_tail_) {
      if (entries_[s_tail_].due || entries_[s_tail_].ack_before) return s_tail_;
    }
    return std::nullopt;
  }
  void Revisit(Index index) { s_tail_ = std::min(s_tail_, index); }
  void ReplayAtomicsFrom(Index index);  // up to an entry that needs its own duplicate (RC-63)
  bool WaitsForEarlierData(Index index) const;  // TID-81

  bool StillNeeds(MrId mr);

 private:
  void ReleaseRdmaSgeMr(AckEntry& entry) const;

  const Environment& environment_;
  Ring<AckEntry> entries_;
  Index s_tail_ = 0;
};

}  // namespace softrvt::rvt
