#include "rvt/rc/ack_queue.h"

namespace softrvt::rvt {

bool AckQueue::has_room() const {
  return entries_.size() < kCapacity || (entries_.front().sent && !entries_.front().unfinished);
}

// RC-90
void AckQueue::ReleaseRdmaSgeMr(AckEntry& entry) const {
  if (entry.kind != AckEntry::Kind::kRead && environment_.Planted(Mutant::kSlotReuseLeak)) {
    entry.mr.Leak();
  }
  entry.mr.Release();
}

AckQueue::Index AckQueue::Push(AckEntry entry) {
  SOFTRVT_INVARIANT(has_room());
  if (entries_.size() == kCapacity) {
    ReleaseRdmaSgeMr(entries_.front());
    entries_.PopFront();
    s_tail_ = std::max(s_tail_, oldest());
  }
  entries_.Push(std::move(entry));
  return r_head() - 1;
}

void AckQueue::Truncate(Index limit) {
  for (; r_head() > limit; entries_.PopBack()) ReleaseRdmaSgeMr(entries_.back());
  Revisit(limit);
}

std::optional<AckQueue::Index> AckQueue::FindPrevEntry(Psn psn) const {
  for (Index i = r_head(); i != oldest(); --i) {
    if (entries_[i - 1].psn <= psn) return i - 1;
  }
  return std::nullopt;
}

std::optional<AckQueue::Index> AckQueue::FindFirstAfter(Psn psn) const {
  for (Index i = oldest(); i != r_head(); ++i) {
    if (entries_[i].first_psn > psn) return i;
  }
  return std::nullopt;
}

void AckQueue::ReplayAtomicsFrom(Index index) {
  Revisit(index);
  for (; index != r_head(); ++index) {
    AckEntry& entry = entries_[index];
    if (!entry.has_saved_result() && !entry.due) return;
    entry.due = true;
  }
}

bool AckQueue::WaitsForEarlierData(Index index) const {
  if (entries_[index].unfinished) return false;
  for (Index i = oldest(); i != index; ++i) {
    if (entries_[i].unfinished) return true;
  }
  return false;
}

// A replay may have been asked for by a stale duplicate, long after the program was right to think
// the READ over. So it is given up, and does not count as a use (RC-91).
bool AckQueue::StillNeeds(MrId mr) {
  bool needed = false;
  for (Index i = oldest(); i != r_head(); ++i) {
    AckEntry& entry = entries_[i];
    if (!entry.mr.holds(mr)) continue;
    if (entry.sent && !entry.unfinished) {
      entry.mr.Release();
      entry.due = false;
    } else {
      needed = true;
    }
  }
  return needed;
}

}  // namespace softrvt::rvt
