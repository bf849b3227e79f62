// Follows one engine's events, and holds them against the ledger.
#pragma once

#include <deque>

#include "sim/model/memory.h"
#include "sim/model/notifications.h"

namespace softrvt::sim {

class Auditor final : public rvt::Observer {
 public:
  Auditor(Ledger& ledger, Memory& memory, net::HostIndex host)
      : ledger_(ledger), memory_(memory), host_(host) {}

  // Call after every call of the engine that may complete work, with the host's only CQ. It polls,
  // frees each finished buffer as a user may, and checks what depends on several events.
  void Settle(rvt::Engine& engine, rvt::Cq& cq);

  // Call when no packet, timer or action is left.
  void CheckIdle(rvt::Engine& engine, rvt::Cq& cq);
  void CheckNothingHeld(const rvt::Engine& engine);

  const std::string& last_problem() const { return last_problem_; }
  size_t unpolled() const { return to_poll_.size(); }
  Notifications& notifications() { return notifications_; }

  void OnPosted(const rvt::Posted& posted) override;
  void OnRetired(const rvt::Completion& completion) override;
  void OnDiscarded(rvt::Qpn qpn, rvt::WorkId id) override;
  void OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) override;
  void OnRegistered(rvt::MrId mr, rvt::Key, const rvt::MrAttributes&) override;
  void OnReference(const rvt::ReferenceChange& change) override;
  void OnTimerExpired(rvt::Qpn qpn, rvt::TimerKind timer) override;
  void OnProblem(const rvt::Problem& problem) override { last_problem_ = problem.text; }

 private:
  struct Failure {
    const Request* request;
    const End* end;
    bool receive;
    rvt::WcStatus status;
  };

  void RetireSend(Request& request, const rvt::Completion& completion);
  void RetireReceive(Request& message, End& end, const rvt::Completion& completion);
  void Finish(Posting& posting);
  void Poll(rvt::Engine& engine, rvt::Cq& cq);
  void Judge(const Failure& failure);

  Ledger& ledger_;
  Memory& memory_;
  const net::HostIndex host_;
  Notifications notifications_{ledger_};
  std::map<rvt::WorkId, uint64_t> outstanding_;  // gives the wr_id
  std::deque<rvt::Completion> to_poll_;
  std::vector<Region*> finished_;
  std::vector<Failure> failures_;
  std::vector<const End*> entered_error_;
  std::string last_problem_;
};

}  // namespace softrvt::sim
