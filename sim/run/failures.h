// Makes a scenario's failure rules happen: ports that go down, partitions, and failed completions.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "sim/run/simulate.h"

namespace softrvt::sim {

class Failures {
 public:
  Failures(const Scenario& scenario, net::Network& network, Watcher* watcher);

  void Start();  // once the network has its hosts

  // Tells the watcher what has begun or ended, each at its own time. A failure that is still to
  // come keeps no run going.
  void AdvanceTo(rvt::Time now);

  // As Network::Send. A rule that one of the packets sets off hits those behind it.
  void Send(net::HostIndex from, std::span<rvt::OutgoingPacket> packets);

  // Counts a send request, and returns the status that it is to fail with, or kSuccess.
  rvt::WcStatus OnSendRequest(net::HostIndex host, bool reliable);

  void AddUnfired(std::vector<std::string>& rules) const;

 private:
  // An outage is one for all its hosts. A `fail` rule is one for each, which counts by itself.
  struct Instance {
    const net::Failure* failure;
    std::vector<net::HostIndex> hosts;
    rvt::Time begin = rvt::kNever;
    uint64_t packets = 0;
    uint64_t requests = 0;
    bool fired = false;

    bool Hits(net::HostIndex host) const;
  };
  struct Change {
    Instance* instance;
    bool ends;
  };

  void Begin(Instance& instance, rvt::Time time);

  const Scenario& scenario_;
  net::Network& network_;
  Watcher* const watcher_;
  std::vector<Instance> instances_;
  std::multimap<rvt::Time, Change> changes_;  // that the watcher has yet to hear of
  size_t awaiting_packets_ = 0;
  rvt::Time now_;
};

}  // namespace softrvt::sim
