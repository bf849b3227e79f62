// The program at one end of a pair: it owns the QP, posts the work and causes the events.
#pragma once

#include "sim/run/agenda.h"
#include "sim/run/node.h"

namespace softrvt::sim {

class User {
 public:
  User(Ledger& ledger, Agenda& agenda, Node& node, End& end);

  End& end() { return end_; }
  Node& node() { return node_; }

  void Prepare();                        // registers the target memory, and takes the QP to INIT
  rvt::QpAttributes Attributes() const;  // that the scenario gives it
  void Connect(rvt::QpAttributes attributes);  // to RTS. Its times count from here.
  void AllowSends();
  bool connected() const { return connected_at_ != rvt::kNever; }
  void Apply(const EventSpec& event);
  void GiveUp();    // the connection could not be made
  void HandOver();  // resets the QP for an heir
  void Stop();      // frees everything

  rvt::Time NextAction() const;
  // For its QP to drain or for its peer to bind a window, which no completion of its own tells.
  bool waits_for_others() const { return paused_until_ != rvt::kNever || waits_for_bind(); }
  void Act();

 private:
  rvt::Time NextReceive() const;
  rvt::Time NextEvent() const;
  rvt::Time NextResumption() const;
  rvt::Time NextRequest() const;
  bool waits_for_bind() const;
  void MoveTo(rvt::QpState state);
  void Close();
  void Withdraw(Posting* posting);
  void FreeTarget();

  Ledger& ledger_;
  Agenda& agenda_;
  Node& node_;
  End& end_;
  rvt::Qp* qp_ = nullptr;
  std::vector<const EventSpec*> events_;  // the next is last
  size_t receives_posted_ = 0;
  rvt::Time connected_at_ = rvt::kNever;
  rvt::Time paused_until_ = rvt::kNever;
  bool may_send_ = false;
};

}  // namespace softrvt::sim
