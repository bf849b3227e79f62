#include "rvt/core/cq.h"

namespace softrvt::rvt {

bool Cq::Push(const Entry& entry) {
  const Completion& completion = entry.completion;
  SOFTRVT_INVARIANT(entries_.size() <= capacity_);
  if (overrun_) return false;
  if (full()) {
    overrun_ = true;
    environment_.events.Report(
        {ProblemKind::kCqOverrun, completion.qpn, completion.id, completion.wr_id},
        "CQ %u already holds its %u completions, so this one is lost", id_, capacity_);
    environment_.host.OnAsyncEvent(AsyncEvent::kCqError, owner_);
    return false;
  }
  entries_.Reuse() = entry;
  if (entry.slots != nullptr) ++entry.slots->completions_unpolled;

  const bool solicited = completion.solicited || completion.status != WcStatus::kSuccess;
  if (armed_ == Notify::kAny || (armed_ == Notify::kSolicited && solicited)) {
    armed_ = Notify::kNone;
    environment_.host.OnCompletionEvent(owner_);
  }
  return true;
}

size_t Cq::Poll(std::span<Completion> completions) {
  ++polls_;
  const size_t count = std::min(completions.size(), entries_.size());
  for (Completion& completion : completions.first(count)) {
    const Entry& entry = entries_.front();
    completion = entry.completion;
    if (entry.slots != nullptr) {
      SOFTRVT_INVARIANT(entry.slots->completions_unpolled > 0);
      entry.slots->count = std::max(entry.slots->count, entry.frees);
      --entry.slots->completions_unpolled;
    }
    entries_.Recycle();
    environment_.events.Emit(Topic::kWork, [&](Observer& o) { o.OnPolled(completion); });
  }
  return count;
}

Status Cq::Resize(uint32_t capacity) {
  if (capacity < entries_.size()) {
    return environment_.events.Refuse(Qpn{},
                                      "CQ %u holds %zu completions, so it cannot shrink to %u", id_,
                                      entries_.size(), capacity);
  }
  capacity_ = capacity;
  return Status::kOk;
}

void Cq::Purge(Qpn qpn) {
  for (size_t left = entries_.size(); left > 0; --left) {
    const Entry entry = entries_.front();
    entries_.Recycle();
    if (entry.completion.qpn != qpn) entries_.Reuse() = entry;
  }
}

void Cq::Forget(FreedSlots& slots) {
  for (auto i = entries_.first(); slots.completions_unpolled > 0; ++i) {
    if (entries_[i].slots != &slots) continue;
    entries_[i].slots = nullptr;
    --slots.completions_unpolled;
  }
}

}  // namespace softrvt::rvt
