#pragma once

#include <optional>

#include "tid/flow.h"

namespace softrvt::tid {

// What a WRITE's sink has yet to tell the source: its TID ACKs, TID NAKs and RESYNC answers.
class WriteAcker {
 public:
  WriteAcker(Peer& peer, const Flow& flow) : peer_(peer), flow_(flow) {}

  void OnPacketPlaced(FlowPsn psn);
  void OnAckRequest();       // within the oldest segment (TID-108)
  void OnSegmentFinished();  // the oldest, before it is unmapped
  bool OnGap();              // false if this gap has had its NAK (TID-53)

  // TID-58 to TID-61
  bool HasAdopted(Generation generation) const { return resync_ && resync_->adopted == generation; }
  bool MayAdopt(Generation generation, bool has_unfinished_writes) const;
  void Adopt(Generation generation);  // before the flow is renumbered
  void AnswerResync();

  bool Build(rvt::PacketWriter& writer);
  void BuildNak(rvt::PacketWriter& writer, rvt::NakCode code);  // for the expected packet
  void SayFarewell(rvt::PacketWriter& writer, bool has_unfinished_writes);
  void Stop();

 private:
  // What a TID ACK says: a flow PSN, and the IB PSN of the segment that it is about.
  struct Progress {
    FlowPsn flow_psn;
    rvt::Psn psn;
  };

  // kNone -> kNakDue -> kNakSent, and back with the expected packet or a new generation.
  enum class Gap : uint8_t { kNone, kNakDue, kNakSent };

  // From a RESYNC until data of its generation arrives. A repeat gets the same answer.
  struct Resync {
    Generation adopted;
    Progress answer;
    bool answer_due = false;
  };

  void Send(rvt::PacketWriter& writer, rvt::PacketKind kind, FlowPsn psn, Progress progress,
            rvt::NakCode nak = {});

  Peer& peer_;
  const Flow& flow_;
  std::optional<FlowPsn> last_placed_;
  std::optional<Progress> finished_;  // the end of the newest finished segment

  // Build sends what is due in this order.
  std::optional<Resync> resync_;
  bool segment_ack_due_ = false;
  std::optional<Progress> partial_ack_;
  Gap gap_ = Gap::kNone;
};

}  // namespace softrvt::tid
