// The model's state: what the user asked for, and how far each request has come. It is written
// from the verbs that were called, the accesses to memory, the engine's events and the fault log,
// and never from the engine's own state.
#pragma once

#include <map>

#include "rvt/wire/psn.h"
#include "sim/model/region.h"
#include "sim/model/violation.h"
#include "sim/scenario/scenario.h"

namespace softrvt::sim {

struct Request;

struct Window {
  Request* bind = nullptr;
  Request* invalidation = nullptr;
  rvt::Key key{};  // that the bind gives it
  bool allocated = false;
};

// What a send request and a receive have in common.
struct Posting {
  Region buffer;
  rvt::Time posted_at = rvt::kNever;
  std::optional<rvt::WcStatus> status;
  bool abandoned = false;         // discarded, or never posted because its QP had gone
  bool buffer_withdrawn = false;  // deregistered in mid-flight

  bool posted() const { return posted_at != rvt::kNever; }
  bool ended() const { return status || abandoned; }
};

struct Request : Posting {
  const WorkSpec* work = nullptr;
  End* end = nullptr;
  uint64_t id = 0;   // counts the scenario's requests from 0
  size_t index = 0;  // among its end's
  uint32_t length = 0;
  Window* window = nullptr;
  Posting receive;  // posted at the other end for its sake, if it takes one

  bool signaled = false;
  uint64_t cid = 0;
  rvt::Time first_sent = rvt::kNever;
  bool plain_message = false;         // it went as SEND or WRITE packets
  std::optional<rvt::WcStatus> doom;  // it must take no effect, and on RC fail with this

  uint64_t compare = 0;
  uint64_t word_before = 0;
  uint64_t word_after = 0;
  std::vector<uint8_t> snapshot;  // a READ's range, once everything before it has taken effect
  uint32_t deliveries = 0;        // on UC and UD

  uint64_t send_wr_id() const { return 2 * id; }
  uint64_t receive_wr_id() const { return 2 * id + 1; }
  uint64_t pattern() const { return id + 1; }
  uint64_t operand() const;  // of an atomic
  std::optional<uint32_t> immediate() const;
  std::string Describe() const;  // "request 3 (READ of 600 bytes) of q1.from"
};

// A QP's own receive queue, or an SRQ.
struct ReceiveQueue {
  bool shared = false;
  bool xrc = false;
  uint32_t largest_message = 0;
  size_t total = 0;
  size_t posted = 0;
  size_t messages_posted = 0;
  bool ran_short = false;  // at some time there were more messages than receives
  rvt::Time last_posted_at;

  size_t qps = 0;  // that take from it, each one receive at a time
  size_t ended = 0;
  uint32_t limit = 0;  // of an SRQ that is armed
  size_t ended_when_armed = 0;
};

// The packets of one pair, either way, that did not arrive once, whole and in good time.
struct FaultLog {
  std::vector<rvt::Time> disturbances;  // when each could last have had an effect
  uint32_t duplicates = 0;
  bool mtu_exceeded = false;  // the ends' MTUs differ, and a request is longer than the smaller

  size_t CountSince(rvt::Time start) const;
};

// One QP, for as long as it belongs to one pair.
struct End {
  const PairSpec* pair = nullptr;
  Side side = Side::kFrom;
  EndAttributes attributes{};
  net::HostIndex host = 0;
  rvt::Duration host_tick{0};
  rvt::Qpn qpn{};
  End* peer = nullptr;
  End* predecessor = nullptr;  // whose QP it reuses
  End* heir = nullptr;
  std::vector<const EventSpec*> events;
  FaultLog* faults = nullptr;
  ReceiveQueue* receive_queue = nullptr;
  Region target;
  bool target_withdrawn = false;

  // Its requests, and how many have been posted, sent, carried out by the peer, and ended.
  std::vector<Request*> requests;
  size_t posted = 0;
  size_t started = 0;
  size_t executed = 0;
  size_t ended = 0;
  uint64_t bytes_executed = 0;  // on RC, of the next request; otherwise, of all WRITEs

  std::vector<Request*> incoming;  // those of the peer's that take a receive
  size_t receives_ended = 0;       // without an SRQ

  // What its peer has told it, as seen on the wire and in memory.
  rvt::Time opfn_asked_at = rvt::kNever;
  rvt::Time opfn_answered_at = rvt::kNever;
  std::optional<rvt::Psn> newest_answer;  // of ACKs and NAKs
  rvt::Time acknowledged_at;              // by an ACK that was news
  rvt::Time advanced_at;                  // a request succeeded, or a READ's bytes came in

  bool psns_in_dispute = false;  // the ends give one of its READs different numbers of PSNs
  bool resource_timer_expired = false;
  bool in_error = false;
  bool in_sqe = false;
  bool closed = false;  // reset, destroyed, or never connected
  bool upset = false;   // the user did something that may fail it
  bool failed = false;  // a request ended with an error other than a flush

  bool reliable() const { return IsReliable(pair->type); }
  bool has_left() const { return in_error || closed; }
  std::string Describe() const;  // "q1.from"
};

class Ledger {
 public:
  explicit Ledger(const Scenario& scenario);  // which has no flaw, and outlives it
  Ledger(const Ledger&) = delete;

  rvt::Time now() const { return now_; }
  void SetTime(rvt::Time now) { now_ = now; }

  // Only the first is kept, since later ones tend to be its echoes.
  void Violate(Invariant invariant, std::string text);
  const std::optional<Violation>& violation() const { return violation_; }

  // Counts what brings the work nearer its end, to tell a long run from a livelock.
  void NoteProgress() { ++progress_; }
  uint64_t progress() const { return progress_; }

  std::span<End> ends() { return ends_; }  // `from` and `to` of each pair in turn
  std::span<Request> requests() { return requests_; }
  std::map<uint32_t, Window>& windows() { return windows_; }
  FaultLog& management_faults() { return management_faults_; }

  void Activate(End& end);         // its QPN is now its own
  End* EndOf(rvt::Qpn qpn) const;  // null for one that is nobody's

 private:
  void AddEnds(const Scenario& scenario, const PairSpec& pair, const PairSpec* reused);
  void AddRequest(End& end, const WorkSpec& work);

  rvt::Time now_;
  std::optional<Violation> violation_;
  uint64_t progress_ = 0;
  std::vector<End> ends_;  // these three never grow beyond what is reserved, so pointers last
  std::vector<Request> requests_;
  std::vector<FaultLog> fault_logs_;
  std::map<uint32_t, Window> windows_;
  std::map<std::pair<size_t, int>, ReceiveQueue> receive_queues_;
  std::vector<End*> active_;
  FaultLog management_faults_;
};

}  // namespace softrvt::sim
