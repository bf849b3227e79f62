// One simulated host: an engine, its memory and its CQ, and the loop that drives them.
#pragma once

#include "net/fault/random.h"
#include "sim/model/auditor.h"
#include "sim/run/failures.h"
#include "tid/context.h"

namespace softrvt::sim {

rvt::Endpoint EndpointOf(net::HostIndex host);

inline constexpr rvt::Xrcd kXrcd{1};
constexpr rvt::Srqn XrcSrqOf(net::HostIndex host) { return rvt::Srqn(0xabcd00 + host); }

class Node final : public rvt::Host {
 public:
  Node(const Scenario& scenario, net::HostIndex index, rvt::Mutant mutant, Ledger& ledger,
       Failures& failures);

  rvt::Engine& engine() { return engine_; }
  rvt::Cq& cq() { return *cq_; }
  Memory& memory() { return memory_; }
  Auditor& auditor() { return auditor_; }
  Failures& failures() { return failures_; }
  rvt::Srq& SrqFor(ReceiveQueue& queue);
  void ArmCq(rvt::Notify when);
  void ArmSrq(ReceiveQueue& queue, uint32_t limit);
  void ResizeCqWhenInUse() { resize_due_ = true; }

  void Start();  // once every observer has subscribed
  rvt::Time NextTurn(const net::Network& network) const;
  void TakeTurn(net::Network& network);
  void Settle();
  void Stop();  // after its QPs have been destroyed

  // For a verb that has no reason to refuse.
  void Expect(rvt::Status status, const char* verb);

  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override {
    return memory_.Read(mr, address, into);
  }
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override {
    return memory_.Write(mr, address, from);
  }
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override {
    return memory_.Update(mr, address, operation, swap_or_add, compare);
  }
  void OnCompletionEvent(void*) override { auditor_.notifications().OnCompletionEvent(); }
  void OnAsyncEvent(rvt::AsyncEvent event, void* owner) override;
  uint64_t Random() override { return random_.Next(); }

 private:
  uint32_t cq_capacity() const { return 2 * ledger_.requests().size() + 1; }
  void ResizeCq();

  const HostSpec& spec_;
  const net::HostIndex index_;
  Ledger& ledger_;
  Failures& failures_;
  net::Random random_;
  Memory memory_;
  Auditor auditor_;
  tid::Context tid_;
  rvt::Engine engine_;
  rvt::PacketBatch batch_;
  rvt::Cq* cq_ = nullptr;
  std::vector<std::pair<const ReceiveQueue*, rvt::Srq*>> srqs_;
  rvt::Time rests_until_;
  bool resize_due_ = false;
};

}  // namespace softrvt::sim
