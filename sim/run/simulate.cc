#include "sim/run/simulate.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "rvt/wire/header.h"
#include "sim/model/wiretap.h"
#include "sim/run/connector.h"

namespace softrvt::sim {
namespace {

using namespace std::chrono_literals;
using rvt::kNever;
using rvt::Time;

// A livelock is this many steps with no progress, over longer than any timer explains.
constexpr uint64_t kIdleSteps = 3000;
constexpr uint64_t kIdleStepsAtOneTime = 100'000;
constexpr int kIdleTimeouts = 600;

// Counts what the report shows.
class Tally final : public rvt::Observer, public net::NetworkListener {
 public:
  explicit Tally(Outcome& outcome) : outcome_(outcome) {}

  bool TakeTimeout() { return std::exchange(timed_out_, false); }

  void OnMark(rvt::Qpn, rvt::Mark mark) override { ++outcome_.marks[rvt::Raw(mark)]; }
  void OnTimerExpired(rvt::Qpn, rvt::TimerKind) override { timed_out_ = true; }
  void OnRetired(const rvt::Completion& completion) override {
    outcome_.time = completion.time.time_since_epoch();
  }
  void OnFault(net::HostIndex, const rvt::OutgoingPacket& packet,
               const net::Fault& fault) override {
    ++outcome_.packets;
    outcome_.retransmissions += packet.tag.retransmission;
    outcome_.faults += fault.action != net::Action::kPass;
  }
  void OnLost(net::HostIndex, const rvt::OutgoingPacket&, net::Loss) override { ++outcome_.faults; }

 private:
  Outcome& outcome_;
  bool timed_out_ = false;
};

class Simulation {
 public:
  Simulation(const Scenario& scenario, rvt::Mutant mutant, Watcher* watcher)
      : scenario_(scenario), watcher_(watcher), ledger_(scenario) {
    network_.AddListener(wiretap_);
    network_.AddListener(tally_);
    if (watcher) network_.AddListener(*watcher);
    for (const HostSpec& host : scenario.hosts) {
      Node& node = nodes_.emplace_back(scenario, AddToNetwork(host), mutant, ledger_, failures_);
      node.engine().Subscribe(tally_, {rvt::Topic::kWork, rvt::Topic::kRecovery});
      node.engine().Subscribe(agenda_, {rvt::Topic::kWork});
      if (watcher) watcher->OnHost(host, node.engine());
      node.Start();
    }
    LayLinks();
    failures_.Start();
    users_.reserve(ledger_.ends().size());
    for (End& end : ledger_.ends()) {
      users_.emplace_back(ledger_, agenda_, nodes_[end.host], end);
      const uint8_t timeout = end.attributes.timeout;
      longest_timeout_ = std::max(longest_timeout_, timeout == 0 ? 1s : rvt::AckTimeoutOf(timeout));
    }
    for (const End& end : ledger_.ends()) {
      if (!end.pair->cm) continue;
      connectors_.try_emplace(end.host, ledger_, nodes_[end.host], end.host, users_,
                              longest_timeout_);
    }
  }

  Outcome Run() && {
    std::vector<User*> round;
    for (User& user : users_) {
      if (!user.end().predecessor) round.push_back(&user);
    }
    for (; !round.empty() && !ledger_.violation(); round = Heirs(round)) RunRound(round);
    for (User& user : users_) Disconnect(user);
    if (!ledger_.violation()) Stop();
    Summarise();
    return std::move(outcome_);
  }

 private:
  net::HostIndex AddToNetwork(const HostSpec& host) {
    net::FaultPlan plan = scenario_.faults;
    plan.seed = scenario_.seed;
    plan.direction = nodes_.size();
    std::erase_if(plan.rules, [&](const net::Rule& rule) {
      return !rule.host.empty() && rule.host != host.name;
    });
    return network_.AddHost(EndpointOf(nodes_.size()).ip, std::move(plan));
  }

  void LayLinks() {
    const std::vector<HostSpec>& hosts = scenario_.hosts;
    std::set<std::pair<net::HostIndex, net::HostIndex>> laid;
    for (const End& end : ledger_.ends()) {
      const net::HostIndex from = end.host;
      const net::HostIndex to = end.peer->host;
      if (!laid.emplace(from, to).second) continue;
      for (const LinkSpec& spec : scenario_.links) {
        if (spec.between.Covers(hosts[from].name, hosts[to].name))
          network_.SetLink(from, to, spec.link);
      }
      for (const PartitionSpec& spec : scenario_.partitions) {
        if (!spec.between.Covers(hosts[from].name, hosts[to].name)) continue;
        const Time end_time = spec.duration == 0ns ? kNever : Time(spec.at + spec.duration);
        network_.AddPartition(from, to, Time(spec.at), end_time);
      }
    }
  }

  std::vector<User*> Heirs(const std::vector<User*>& predecessors) {
    std::vector<User*> heirs;
    for (User* user : predecessors) {
      if (const End* heir = user->end().heir) heirs.push_back(&UserOf(*heir));
    }
    std::ranges::sort(heirs);
    return heirs;
  }

  User& UserOf(const End& end) { return users_[&end - ledger_.ends().data()]; }

  // The first round has every pair with QPs of its own. Each later one has the heirs of the last,
  // and waits until no packet of theirs is left, as a real user must.
  void RunRound(const std::vector<User*>& round) {
    for (User* user : round) {
      const End* predecessor = user->end().predecessor;
      if (!predecessor) continue;
      Disconnect(UserOf(*predecessor));
      UserOf(*predecessor).HandOver();
      RunUntilQuiet();
    }
    for (User* user : round) user->Prepare();
    for (User* user : round) {
      if (!user->end().pair->cm) {
        user->Connect(user->Attributes());
        user->AllowSends();
      } else if (user->end().side == Side::kFrom) {
        connectors_.at(user->end().host).Connect(*user);
      }
    }
    RunUntilQuiet();
    for (User* user : round) {
      if (!user->connected() && user->end().peer->closed) user->GiveUp();  // no REQ reached it
    }
    for (Node& node : nodes_) node.auditor().CheckIdle(node.engine(), node.cq());
  }

  void Disconnect(User& user) {
    if (ledger_.violation() || !user.end().pair->cm) return;
    connectors_.at(user.end().host).Disconnect(user);
    RunUntilQuiet();
  }

  void Stop() {
    for (auto& [host, connector] : connectors_) connector.CheckAllEnded();
    for (User& user : users_) user.Stop();
    for (Node& node : nodes_) node.Stop();
  }

  Time NextStep() {
    Time next = std::min(network_.NextRelease(), agenda_.NextAction());
    for (const Node& node : nodes_) next = std::min(next, node.NextTurn(network_));
    for (const auto& [host, connector] : connectors_)
      next = std::min(next, connector.NextDeadline());
    return std::max(next, ledger_.now());
  }

  void Step(Time now) {
    failures_.AdvanceTo(now);
    ledger_.SetTime(now);
    if (watcher_) watcher_->OnTime(now);
    for (Node& node : nodes_) node.engine().SetTime(now);
    network_.Advance(now);
    agenda_.LetUsersAct();
    bool timed_out = false;
    for (auto& [host, connector] : connectors_) {
      if (connector.NextDeadline() > now) continue;
      connector.RunTimers();
      timed_out = true;
    }
    for (Node& node : nodes_) {
      if (node.NextTurn(network_) <= now) node.TakeTurn(network_);
    }
    if (tally_.TakeTimeout() || timed_out) network_.OnTimeout(now);
  }

  void RunUntilQuiet() {
    uint64_t progress = ledger_.progress();
    Time progress_time = ledger_.now();
    uint64_t idle_steps = 0;
    uint64_t steps_at_this_time = 0;
    for (Time next; !ledger_.violation() && (next = NextStep()) != kNever;) {
      steps_at_this_time = next == ledger_.now() ? steps_at_this_time + 1 : 0;
      Step(next);
      // A peer may rightly retry for as long as a receive is still to be posted.
      if (ledger_.progress() != progress ||
          (++idle_steps > kIdleSteps && agenda_.NextAction() != kNever)) {
        progress = ledger_.progress();
        progress_time = next;
        idle_steps = 0;
      }
      if (idle_steps > kIdleSteps && (next - progress_time > kIdleTimeouts * longest_timeout_ ||
                                      steps_at_this_time > kIdleStepsAtOneTime)) {
        ReportLivelock();
      }
    }
  }

  void ReportLivelock() {
    std::string text = "the engines stay busy, and no work advances.";
    for (Node& node : nodes_) text += " " + node.engine().DescribeWaits();
    std::ranges::replace(text, '\n', ' ');
    ledger_.Violate(Invariant::kLiveness, text);
  }

  void Summarise() {
    outcome_.violation = ledger_.violation();
    for (const Request& request : ledger_.requests()) {
      const bool succeeded = request.status == rvt::WcStatus::kSuccess;
      const bool flushed = request.status == rvt::WcStatus::kFlushed;
      ++outcome_.requests;
      outcome_.succeeded += succeeded;
      outcome_.flushed += flushed;
      outcome_.failed += request.status && !succeeded && !flushed;
      outcome_.abandoned += request.abandoned;
      outcome_.received += request.receive.status == rvt::WcStatus::kSuccess;
      if (succeeded && !request.work->is_local()) outcome_.bytes += request.length;
    }
    for (const net::Rule& rule : scenario_.faults.rules) {
      if (!HasFired(rule)) outcome_.unfired_rules.push_back(FormatRule(rule));
    }
    failures_.AddUnfired(outcome_.unfired_rules);
  }

  bool HasFired(const net::Rule& rule) const {
    for (net::HostIndex host = 0; host < nodes_.size(); ++host) {
      const net::Injector& injector = network_.injector(host);
      const std::vector<net::Rule>& rules = injector.plan().rules;
      const auto found = std::ranges::find(rules, rule);
      if (found != rules.end() && injector.HasFired(found - rules.begin())) return true;
    }
    return false;
  }

  const Scenario& scenario_;
  Watcher* const watcher_;
  Outcome outcome_;
  Ledger ledger_;
  Wiretap wiretap_{ledger_};
  Tally tally_{outcome_};
  net::Network network_;
  Failures failures_{scenario_, network_, watcher_};
  std::deque<Node> nodes_;
  std::vector<User> users_;
  Agenda agenda_{ledger_, users_};
  std::map<net::HostIndex, Connector> connectors_;
  rvt::Duration longest_timeout_ = 1ms;
};

}  // namespace

Outcome Simulate(const Scenario& scenario, rvt::Mutant mutant, Watcher* watcher) {
  return Simulation(scenario, mutant, watcher).Run();
}

}  // namespace softrvt::sim
