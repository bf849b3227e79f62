#pragma once

#include "tid/peer.h"

namespace softrvt::tid {

// A sink's flow and the segments mapped under it, oldest first. It does what hfi1's hardware does:
// it lets through only the very packet that comes next (TID-30, TID-31).
class Flow {
 public:
  struct Mapping : Segment {
    rvt::Lease entry_lease;
    uint32_t received = 0;
    rvt::InboundLease budget;  // a WRITE's, from its first RESP on
    uint64_t source = 0;       // the ack-queue entry of a WRITE, or the WQE of a READ
  };

  enum class Shortage : uint8_t { kNone, kSyncPoint, kFlow, kEntries };
  enum class Arrival : uint8_t {
    kUnknown,
    kOtherGeneration,
    kBehind,
    kAhead,
    kExpected,
    kWrongSize
  };

  explicit Flow(Peer& peer);
  ~Flow() { Clear(); }

  rvt::Ring<Mapping>& segments() { return segments_; }
  const rvt::Ring<Mapping>& segments() const { return segments_; }
  Generation generation() const { return generation_; }
  rvt::Qpn flow_qp() const { return rvt::Qpn{uint32_t{kQpPrefix} << 16 | uint32_t{index_} << 11}; }
  FlowPsn expected() const { return segments_.front().PsnOf(segments_.front().received); }
  rvt::Waiter& waiter() { return waiter_; }

  // For want of a flow or entries the QP joins their queue, and is woken when it is served.
  Shortage Map(rvt::Psn psn, uint64_t source, uint32_t offset, uint32_t length);
  Arrival Check(const Packet& data) const;
  void OnProgress();  // the peer is filling the oldest segment
  void UnmapOldest();
  void Release();                      // of the flow, when no segment is mapped (TID-27)
  void Resync(Generation generation);  // TID-58
  void Clear();

 private:
  bool NeedsSyncPoint(uint32_t packets) const;

  Peer& peer_;
  rvt::Ring<Mapping> segments_;
  rvt::Lease lease_;
  uint16_t index_ = 0;
  Generation generation_;
  uint32_t next_sequence_ = 0;
  rvt::Waiter waiter_;
};

}  // namespace softrvt::tid
