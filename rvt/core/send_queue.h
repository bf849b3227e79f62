#pragma once

#include "rvt/core/cq.h"
#include "rvt/core/sge_list.h"

namespace softrvt::rvt {

constexpr bool IsSend(Operation op) { return op <= Operation::kSendWithInvalidate; }
constexpr bool IsWrite(Operation op) {
  return op == Operation::kWrite || op == Operation::kWriteWithImmediate;
}
constexpr bool IsMessage(Operation op) { return IsSend(op) || IsWrite(op); }
constexpr bool ConsumesReceive(Operation op) { return IsMessage(op) && op != Operation::kWrite; }
constexpr bool IsFetchingAtomic(Operation op) {
  return op == Operation::kCompareSwap || op == Operation::kFetchAdd;
}
constexpr bool IsLocal(Operation op) {
  return op == Operation::kLocalInvalidate || op == Operation::kBindWindow;
}

struct Wqe {
  SendRequest request;  // without the pointers, whose targets are copied below
  WorkId id;
  uint32_t length = 0;
  WcStatus failure = WcStatus::kSuccess;  // known early, and reported when it is the oldest
  bool delayed = false;                   // a local operation that has yet to take effect (RC-19)
  uint64_t sge_bits = 0;  // every SGE address and length ORed together, to test their alignment
  SgeList sges;
  std::vector<uint8_t> inline_data;
  UdDestination destination;
  WindowBinding binding;

  Operation operation() const { return request.operation; }
};

// The WQEs of one QP, from s_last (the oldest not retired) over s_tail (the first never started)
// to s_head. The transport sends them; those that send nothing are handled here.
class SendQueue {
 public:
  using Index = Ring<Wqe>::Index;

  explicit SendQueue(Qp& qp);

  Index s_last() const { return wqes_.first(); }
  Index s_tail() const { return s_tail_; }
  size_t size() const { return wqes_.size(); }
  bool has_started_work() const { return s_tail_ != s_last(); }
  uint32_t free_slots() const;
  const Wqe& operator[](Index index) const { return wqes_[index]; }

  Status Check(const SendRequest& request) const;
  Status Post(const SendRequest& request);

  // The WQE at s_tail if the transport may start it. May fail the QP.
  const Wqe* Next();
  void Start() {
    SOFTRVT_INVARIANT(s_last() <= s_tail_ && s_tail_ < wqes_.limit());
    ++s_tail_;
  }
  bool ReadPayload(const Wqe& wqe, uint32_t offset, MutableBytes into, uint32_t* crc) const;

  void RetireOldest();                        // as a success
  [[gnu::cold]] void Flush(WcStatus oldest);  // the others complete as flushed
  void Discard();

  const Wqe* FindUserOf(MrId mr);

 private:
  struct HeldCompletion {
    Cq::Entry entry;
    Time due;
    uint64_t polls = 0;  // of the CQ, when the hold began
  };

  Status Check(const SendRequest& request, uint64_t length) const;
  [[gnu::cold]] Status RefuseAsFull(const SendRequest& request) const;
  void Prepare(Wqe& wqe, std::span<const Sge> sges);
  [[gnu::cold]] void InjectFailure(Wqe& wqe);
  void ApplyLocal(Wqe& wqe);
  Claimant ClaimantOf(const Wqe& wqe) const;
  Completion CompletionOf(const Wqe& wqe, WcStatus status) const;
  void Retire(WcStatus status);
  bool IsOverdue(const HeldCompletion& held) const;
  [[gnu::cold]] uint64_t FreedButForHolds() const;
  [[gnu::cold]] bool CutHoldShort();
  [[gnu::cold]] void DeliverHeld(Time until);

  Qp& qp_;
  Ring<Wqe> wqes_;
  Index s_tail_ = 0;
  Index signaled_limit_ = 0;  // one past the newest WQE that is sure to complete
  Index delayed_limit_ = 0;   // one past the newest delayed local operation
  FreedSlots freed_;
  Ring<HeldCompletion> held_;  // by Config::send_completion_delay
  Timer hold_timer_;
};

}  // namespace softrvt::rvt
