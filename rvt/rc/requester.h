#pragma once

#include "rvt/core/inbound.h"
#include "rvt/rc/request.h"
#include "rvt/rc/retry_timer.h"

namespace softrvt::rvt {

class Connection;

// The sending half of an RC connection. requester_send.cc turns WQEs into requests and packets, and
// requester_ack.cc handles their responses, timers and retries.
//
//   s_last_psn < s_psn <= s_next_psn: acknowledged, next to send, next to assign.
//
// Only s_psn moves back, on a retry. s_cur is the request that holds it.
class Requester {
 public:
  explicit Requester(Connection& connection);

  void Start(uint32_t first_psn);
  void Stop();
  void OnPosted();
  bool Build(PacketWriter& writer);
  void OnNothingToSend() {
    waiter_.Decline();
    inbound_.Decline();
  }
  void Receive(const Packet& response);

  Psn s_next_psn() const { return s_next_psn_; }
  std::string DescribeWait() const;

  // For the extension, whose responses and timers act on the same cursors.
  const Request* newest() const { return requests_.empty() ? nullptr : &requests_.back(); }
  bool awaits_negotiation() const;
  Psn Unwrap(uint32_t wire) const { return s_last_psn_.Nearest(wire); }
  bool IsOutstanding(Psn psn) const { return s_last_psn_ < psn && psn < unsent_psn_; }
  const Request& RequestAt(Psn outstanding) const;
  // Acknowledges the SENDs and WRITEs up to `psn`. If a request there still lacks its own response,
  // this is an implicit NAK, and the result is false.
  bool DoRcAck(Psn psn);
  void Advance(Psn acknowledged);
  void UpdateCredits(const Aeth& aeth);
  void OnPeerProgress();  // restores the retry count and restarts the timer
  void OnReplay();        // only restarts the timer, and ends the wait of RC-27
  [[gnu::cold]] void ImplicitNak();
  void Resend();          // all that is unacknowledged, at no cost in retries
  void DoRcCompletion();  // of the oldest request
  [[gnu::cold]] void FailWith(WcStatus status, const char* why);
  void FailWithNak(uint8_t syndrome);

 private:
  // Bytes of a budget, held until the response for `psn` is in.
  struct Charge {
    Psn psn;
    Lease lease;  // of either window
    Lease sink;
    Time sent;  // kNever if its response would not measure the round trip
  };

  // requester_send.cc
  void CheckCursors() const;
  bool StartRequest();
  bool StartWqe();
  Plan PlanFor(const Wqe& wqe) const;
  void Enqueue(const Request& planned, bool consumes_receive);
  uint32_t NextRequestLength(const Wqe& wqe) const;
  bool OpenBurst(const Request& request);
  bool StartsRun(const Request& request) const;
  bool BuildRun(PacketWriter& writer, const Request& request);  // moves s_psn_ on
  bool BuildPacket(PacketWriter& writer, const Request& request);
  void BuildReadOrAtomic(PacketWriter& writer, const Request& request);
  bool WaitFor(Wait wait);
  bool at_rd_atomic_limit() const;

  // requester_ack.cc
  [[gnu::cold]] void OnNak(Psn psn, const Aeth& aeth);
  void OnRnrNak(uint8_t timer_code);
  void OnReadResponse(Psn psn, const Packet& packet);
  void OnAtomicAck(Psn psn, const Header& header);
  void SeekCurrent();
  void OnAckTimeout();
  bool SpendRetry();
  void OnProbeDue();
  void Rewind();
  void SendOldestAlone();
  void ReleaseCharges();
  Window& WindowOf(const Request& request) const;
  const Request& awaited() const { return RequestAt(s_last_psn_ + 1); }

  Connection& connection_;
  Qp& qp_;
  Window& window_;

  Ring<Request> requests_;  // from s_acked on
  Ring<Request>::Index s_cur_ = 0;
  Psn s_last_psn_{-1};
  Psn s_psn_;
  Psn s_next_psn_;
  Psn unsent_psn_;      // the first that has never been transmitted
  Psn burst_end_;       // the packets before it are paid for, and the last of them has AckReq
  Psn in_doubt_until_;  // an earlier copy of the packets before it may yet be answered

  Plan plan_;                        // of the newest started WQE
  std::optional<uint32_t> planned_;  // its bytes in requests so far, until all are
  uint32_t rd_atomic_outstanding_ = 0;
  Msn s_ssn_{1};
  Msn s_lsn_;
  bool unlimited_credit_ = false;

  uint8_t s_retry_ = 0;
  uint8_t s_rnr_retry_ = 0;
  std::optional<Psn> last_gap_;   // that a sequence NAK named
  bool probe_next_ = false;       // RC-37: the next packet goes alone
  bool probe_sent_ = false;       // and nothing follows until it is answered
  bool awaiting_replay_ = false;  // RC-27
  bool peer_not_ready_ = false;   // its last word was an RNR NAK
  bool dormant_ = false;          // TID-10
  Wait wait_ = Wait::kNone;

  Ring<Charge> charges_;
  Waiter waiter_;
  InboundWaiter inbound_;
  RetryTimer ack_timer_;
  Timer rnr_timer_;
};

}  // namespace softrvt::rvt
