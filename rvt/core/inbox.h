#pragma once

#include "rvt/core/cq.h"
#include "rvt/core/receive_queue.h"
#include "rvt/core/sge_list.h"
#include "rvt/wire/header.h"

namespace softrvt::rvt {

// Places the packets of incoming SENDs and WRITEs, which the transport hands over in order.
class Inbox {
 public:
  enum class Outcome : uint8_t {
    kPlaced,
    kNoReceive,   // nothing changed (RC-47)
    kInvalid,     // RC-64, RC-66, RC-67
    kTooLong,     // RC-65
    kDenied,      // RC-68, RC-70
    kBadReceive,  // RC-69
  };

  explicit Inbox(Qp& qp);

  bool in_message() const { return family_ != Family::kUnknown; }
  bool has_receive() const { return has_receive_; }
  uint32_t placed_bytes() const { return placed_; }
  bool holds(MrId mr) const { return buffers_.holds(mr) || target_.holds(mr); }
  const Receive* receive() const { return has_receive_ ? &receive_ : nullptr; }

  // On XRC, each request names the SRQ that gives it a receive, a CQ and a PD (RC-105).
  const Srq* xrc_srq() const { return xrc_srq_; }
  Pd pd() const { return pd_; }  // that the peer's keys must be of
  void Select(Srq& srq);
  void LoseSrq();  // the selected one is being destroyed

  Outcome Place(const Packet& packet);
  Outcome PlaceDatagram(const Packet& packet, const IpAddress& source, Bytes grh);

  bool TakeReceive();                // false if none is in use or posted
  void AbandonMessage();             // its receive serves the next message
  void Fail(WcStatus status);        // completes the receive in use, if there is one
  [[gnu::cold]] void FlushPosted();  // those in the QP's own queue
  void Discard();

 private:
  [[gnu::cold]] Outcome Invalid(const Header& header, const char* why) const;
  Outcome BeginSend();
  Outcome Scatter(Bytes bytes);
  Outcome BeginWrite(const Header& header);
  Outcome PlaceWrite(const Packet& packet);
  bool Invalidate(Key key);
  void Finish(const Header& last, uint32_t source_address = 0);
  Cq::Entry EntryFor(Operation operation, WcStatus status) const;
  void Complete(const Cq::Entry& entry);

  Qp& qp_;
  ReceiveQueue* receives_;
  Cq* cq_;
  Srq* xrc_srq_ = nullptr;
  Pd pd_;
  Family family_ = Family::kUnknown;  // of the message in progress
  bool has_receive_ = false;
  uint32_t placed_ = 0;
  Receive receive_;
  SgeList buffers_;  // of a SEND
  MrRef target_;     // of a WRITE
};

}  // namespace softrvt::rvt
