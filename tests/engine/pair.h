// Two engines joined back to back in virtual time, for unit tests. Whole runs under random faults
// are the simulator's job; here a test picks the packet to lose.
#pragma once

#include <functional>
#include <vector>

#include "rvt/engine.h"
#include "tid/context.h"

namespace softrvt::rvt::testing {

struct Options {
  Config engine;
  tid::Config tid;
  uint32_t memory_bytes = 1 << 20;
  uint32_t mtu = 1024;
  uint8_t timeout = 14;
};

// One engine with one CQ, and memory that is registered whole, at address 0.
class Node final : public Host, public Observer {
 public:
  Node(const Options& options, uint8_t number);

  Sge At(uint64_t address, uint32_t length) const { return {address, length, key}; }
  std::vector<Completion> Poll();
  int Count(Mark mark) const { return marks_[Raw(mark)]; }

  const Endpoint endpoint;
  std::vector<uint8_t> memory;
  uint64_t mapped_bytes;  // the host fails beyond them
  std::vector<AsyncEvent> async_events;
  std::vector<ProblemKind> problems;
  tid::Context tid;
  Engine engine;
  Cq* const cq;
  const Key key;

 private:
  bool ReadMemory(MrId, uint64_t address, MutableBytes into) override;
  bool WriteMemory(MrId, uint64_t address, Bytes from) override;
  std::optional<uint64_t> UpdateWord(MrId, uint64_t address, Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
  void OnCompletionEvent(void*) override {}
  void OnAsyncEvent(AsyncEvent event, void*) override { async_events.push_back(event); }
  uint64_t Random() override;
  void OnMark(Qpn, Mark mark) override { ++marks_[Raw(mark)]; }
  void OnProblem(const Problem& problem) override { problems.push_back(problem.kind); }

  std::array<int, kMarks> marks_{};
};

class Pair {
 public:
  struct Qps {
    Qp& a;
    Qp& b;
    Qpn qpn;  // of both
  };

  explicit Pair(const Options& options = {});

  Qps Connect(QpType type = QpType::kRc, uint16_t port_offset = 0);  // both in RTS
  void Negotiate(Qps qps);  // a first WRITE, after which TID RDMA is on

  // Posts, signaled, a request from `local` in a's memory to `remote` in b's.
  void Post(Qp& qp, Operation operation, uint32_t length, uint64_t local = 0, uint64_t remote = 0);

  bool Exchange();  // one flight each way; false if there was none
  void Settle();    // until both are quiet, with the clock standing still
  void SettleSlowly(Duration round_trip);
  void RunFor(Duration length);

  Node a;
  Node b;
  std::function<bool(const PacketTag&)> lose = [](const PacketTag&) { return false; };
  std::vector<PacketTag> sent;  // by both, lost or not

 private:
  bool Carry(Node& from, Node& to);
  void MoveClockTo(Time time);

  const Options options_;
  uint32_t next_qpn_ = 0x100;
  PacketBatch batch_{16 * kMaxPacketBytes, 64};
  std::vector<IncomingPacket> arrivals_;
};

}  // namespace softrvt::rvt::testing
