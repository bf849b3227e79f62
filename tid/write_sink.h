#pragma once

#include "tid/flow.h"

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

  bool BuildAck(rvt::PacketWriter& writer);
  bool BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index index);
  void ClaimResources();  // those that were set aside while it waited
  void OnNothingToSend();
  void SayFarewell(rvt::PacketWriter& writer);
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

  // What a TID ACK says: a flow PSN, and the IB PSN of the segment that it is about.
  struct Progress {
    FlowPsn flow_psn;
    rvt::Psn psn;
  };

  void Accept(const Header& header);
  void OnDuplicate(rvt::Psn psn);
  void MapSegments(bool may_park);
  void Park(const Write& write, Flow::Shortage shortage);
  bool Grant(Flow::Mapping& segment);
  bool BuildSignOfLife(rvt::PacketWriter& writer, rvt::Psn psn);
  void FinishSegment();
  void AcknowledgePart();
  void Refuse(rvt::NakCode code);
  void RestartResourceTimer(rvt::Duration extra = {});
  void OnResourceTimeout();
  rvt::AckEntry& EntryOf(rvt::AckQueue::Index index) const;
  bool has_advertised() const {
    return !flow_.segments().empty() && flow_.segments().front().budget;
  }

  Progress AnswerFor(Generation generation) const;
  void Send(rvt::PacketWriter& writer, rvt::PacketKind kind, FlowPsn psn, Progress progress,
            std::optional<rvt::NakCode> nak = std::nullopt);

  Peer& peer_;
  rvt::Responder& responder_;
  Flow flow_;
  rvt::Ring<Write> writes_;         // the unfinished ones
  std::optional<rvt::Psn> parked_;  // where the newest stopped, until its REQ comes again (TID-47)
  bool owes_word_ = false;          // the requester's timer runs for a RESP (TID-102)
  bool silent_too_long_ = false;

  std::optional<FlowPsn> last_received_;
  std::optional<Progress> finished_;  // the end of the newest finished segment
  bool ack_due_ = false;
  std::optional<Progress> part_;  // of the oldest segment, that the source has asked about
  bool nak_due_ = false;
  bool nak_sent_ = false;
  std::optional<Generation> resync_generation_;  // the last one adopted, until data arrives
  Progress resync_answer_;
  bool resync_answer_due_ = false;

  rvt::InboundWaiter budget_waiter_;
  rvt::Timer silence_timer_;
  rvt::Timer resource_timer_;
};

}  // namespace softrvt::tid
