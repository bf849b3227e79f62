#pragma once

#include "rvt/core/qp.h"
#include "rvt/rc/ack_queue.h"
#include "rvt/rc/read_depth.h"

namespace softrvt::rvt {

class Connection;

// The receiving half of an RC connection. responder_receive.cc executes requests and recognises
// duplicates, and responder_reply.cc decides which ACK or response goes next.
class Responder {
 public:
  enum class Order : uint8_t { kDuplicate, kExpected, kAhead };

  explicit Responder(Connection& connection);

  void Receive(const Packet& request, bool first_of_batch);
  bool Build(PacketWriter& writer);
  void SayFarewell(PacketWriter& writer);
  void Stop();
  ResponderProgress Progress();
  void GoOnFrom(const ResponderProgress& progress);

  Psn r_psn() const { return r_psn_; }
  AckQueue& ack_queue() { return ack_queue_; }

  // For the extension, whose requests share the PSNs and the ack queue.
  Psn Unwrap(uint32_t wire) const;
  Order Classify(Psn psn);  // a request that is ahead draws a NAK
  // Fails the QP if a request for the ack queue cannot be taken: RC-64, or RC-67 for this right.
  bool CheckRequest(const char* name, Access right);
  AckQueue::Index Accept(AckEntry entry, uint32_t psns);
  void Replay(AckQueue::Index index, Psn from);
  void NakAsNotReady(uint8_t timer_code);           // for r_psn
  void Rewind(AckQueue::Index last_kept, Psn psn);  // TID-46
  void Resume(Psn psn);                             // undoes it, up to there
  [[gnu::cold]] void Refuse(NakCode code, WcStatus receive_status = WcStatus::kLocalQpOperation);
  [[gnu::cold]] void RefuseAsInvalid(const char* name, const char* why);
  [[gnu::cold]] void RefuseAt(Psn psn, NakCode code, WcStatus receive_status);
  Aeth CurrentAeth() const;
  void BuildAck(PacketWriter& writer, Psn psn, const Aeth& aeth);
  PacketTag TagResponse(PacketKind kind, AckEntry& entry);  // for its next_psn

 private:
  struct PromptAck {
    Psn psn;
    Aeth aeth;
  };

  // responder_receive.cc
  bool SelectSrq(const Header& header);  // or fails the QP
  void OnMessage(const Packet& packet, bool first_of_batch);
  bool CheckResources(const char* name);  // for a READ or an atomic
  void OnRead(const Header& header);
  void OnAtomic(const Packet& packet);
  std::optional<uint64_t> Execute(const Packet& atomic);
  [[gnu::cold]] void OnDuplicateMessage(Psn psn);
  [[gnu::cold]] void OnDuplicateRead(Psn psn, const Header& header);
  [[gnu::cold]] void OnDuplicateAtomic(Psn psn, const Packet& packet);
  void Consume(uint32_t psns, bool ends_message);

  // responder_reply.cc
  void RequestAck(bool promptly);
  [[gnu::cold]] void Nak(uint8_t syndrome);
  void ForgetSentNak();
  bool BuildResponse(PacketWriter& writer, AckQueue::Index index);
  bool BuildReadResponse(PacketWriter& writer, AckEntry& entry);
  void BuildAtomicResponse(PacketWriter& writer, AckEntry& entry);

  Connection& connection_;
  Qp& qp_;
  Psn r_psn_;
  Msn r_msn_;
  bool has_executed_ = false;
  bool in_message_elsewhere_ = false;  // another engine's copy of the QP has begun one
  uint64_t entries_accepted_ = 0;

  std::optional<uint8_t> r_nak_state_;  // the syndrome of the NAK that stands for r_psn
  bool nak_due_ = false;
  uint32_t acks_deferred_ = 0;  // one ACK answers them all (RC-51)
  Ring<PromptAck> prompt_acks_;
  AckQueue ack_queue_;
  ReadDepth read_depth_{qp_, ack_queue_};
};

}  // namespace softrvt::rvt
