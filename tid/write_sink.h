#pragma once

#include "tid/flow.h"
#include "tid/write_acker.h"

namespace softrvt::tid {

// The responder of TID WRITEs. It maps a few segments at a time, advertises each in a RESP, places
// their data and acknowledges it. The destination's MR reference lives in the request's ack-queue
// entry, from the REQ until the last DATA packet has been placed (TID-85 to TID-87).
class WriteSink {
 public:
  explicit WriteSink(Peer& peer);

  void OnRequest(const Header& header);
  rvt::Reception OnData(const Packet& packet);
  void OnResync(const Header& header);

  bool BuildAck(rvt::PacketWriter& writer) { return acker_.Build(writer); }
  bool BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index index);
  void ClaimResources();  // those that were set aside while it waited
  void OnNothingToSend();
  void SayFarewell(rvt::PacketWriter& writer) { acker_.SayFarewell(writer, !writes_.empty()); }
  void Stop();
  std::string DescribeWait() const;

 private:
  struct Write {
    rvt::AckQueue::Index entry = 0;
    rvt::Psn psn;
    rvt::Psn lpsn;
    uint32_t length = 0;
    rvt::Psn unmapped;  // the first segment that is
  };

  // TID-102. A REQ or a segment's end starts the requester's timer for a RESP, which may have to
  // wait for budget. Halfway to that timeout an RNR NAK stops it.
  enum class Keepalive : uint8_t { kUnneeded, kArmed, kDue };

  void Accept(const Header& header);
  void OnDuplicate(rvt::Psn psn);
  void MapSegments(bool may_park);
  void Park(const Write& write, Flow::Shortage shortage);
  bool Grant(Flow::Mapping& segment);
  void ArmKeepalive();
  bool BuildKeepalive(rvt::PacketWriter& writer, rvt::Psn psn);
  void FinishSegment();
  void Refuse(rvt::NakCode code);
  void RestartResourceTimer(rvt::Duration extra = {});
  rvt::Duration RnrAllowance() const { return parked_ ? rvt::RnrDelayOf(0) : rvt::Duration(); }
  void OnResourceTimeout();
  rvt::AckEntry& EntryOf(rvt::AckQueue::Index index) const;
  bool has_advertised() const {
    return !flow_.segments().empty() && flow_.segments().front().budget;
  }

  Peer& peer_;
  rvt::Responder& responder_;
  Flow flow_;
  rvt::Ring<Write> writes_;         // the unfinished ones
  std::optional<rvt::Psn> parked_;  // where the newest stopped, until its REQ comes again (TID-47)
  WriteAcker acker_;
  Keepalive keepalive_ = Keepalive::kUnneeded;
  rvt::InboundWaiter budget_waiter_;
  rvt::Timer keepalive_timer_;
  rvt::Timer resource_timer_;
};

}  // namespace softrvt::tid
