#pragma once

#include "sim/run/simulate.h"

namespace softrvt::sim {

// Every packet of a run that a rule could hit, in the order of sending.
class PacketLog final : public Watcher {
 public:
  struct Entry {
    net::HostIndex from;
    rvt::PacketTag tag;
    net::Fault fault;
  };

  void OnFault(net::HostIndex from, const rvt::OutgoingPacket& packet,
               const net::Fault& fault) override {
    if (!packet.tag.farewell) entries_.push_back({from, packet.tag, fault});
  }

  const std::vector<Entry>& entries() const { return entries_; }

  // `rule`, with the host and the place that make it hit entry `index` and no other.
  net::Rule Aim(net::Rule rule, size_t index, const Scenario& scenario) const {
    const net::HostIndex from = entries_[index].from;
    rule.host = scenario.hosts[from].name;
    rule.first = 0;
    for (const Entry& entry : std::span(entries_).first(index + 1)) {
      rule.first += entry.from == from && rule.Counts(entry.tag);
    }
    rule.last = rule.first;
    return rule;
  }

 private:
  std::vector<Entry> entries_;
};

}  // namespace softrvt::sim
