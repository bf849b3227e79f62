#include "sim/run/failures.h"

#include <algorithm>

namespace softrvt::sim {

using enum net::Failure::Kind;

bool Failures::Instance::Hits(net::HostIndex host) const {
  return std::ranges::binary_search(hosts, host);
}

Failures::Failures(const Scenario& scenario, net::Network& network, Watcher* watcher)
    : scenario_(scenario), network_(network), watcher_(watcher) {
  for (const net::Failure& failure : scenario.faults.failures) {
    if (failure.is_shared()) instances_.push_back({&failure});
    for (net::HostIndex host = 0; host < scenario.hosts.size(); ++host) {
      if (!failure.Hits(scenario.hosts[host].name, 0)) continue;
      if (!failure.is_shared()) instances_.push_back({&failure});
      instances_.back().hosts.push_back(host);
    }
  }
}

void Failures::Start() {
  for (Instance& instance : instances_) {
    if (instance.failure->after) {
      ++awaiting_packets_;
    } else {
      Begin(instance, rvt::Time(instance.failure->at));
    }
  }
}

void Failures::Begin(Instance& instance, rvt::Time time) {
  const net::Failure& failure = *instance.failure;
  instance.begin = time;
  if (!failure.is_shared()) return;
  const rvt::Time end = failure.EndAfter(time);
  changes_.emplace(time, Change{&instance, /*ends=*/false});
  changes_.emplace(end, Change{&instance, /*ends=*/true});
  for (const net::HostIndex host : instance.hosts) {
    if (failure.kind == kPortDown) {
      network_.AddOutage(host, {time, end});
    } else if (!failure.one_way || scenario_.hosts[host].name == failure.host) {
      network_.AddOutage(host, {time, end, instance.hosts[instance.hosts[0] == host ? 1 : 0]});
    }
  }
}

void Failures::AdvanceTo(rvt::Time now) {
  now_ = now;
  for (; !changes_.empty() && changes_.begin()->first <= now; changes_.erase(changes_.begin())) {
    const auto& [time, change] = *changes_.begin();
    change.instance->fired = true;
    if (!watcher_) continue;
    watcher_->OnTime(time);
    for (const net::HostIndex host : change.instance->hosts) {
      watcher_->OnFailure(host, *change.instance->failure, change.ends);
    }
  }
}

void Failures::Send(net::HostIndex from, std::span<rvt::OutgoingPacket> packets) {
  for (; awaiting_packets_ > 0 && !packets.empty(); packets = packets.subspan(1)) {
    network_.Send(from, packets.first(1), now_);
    for (Instance& instance : instances_) {
      const std::optional<net::Rule>& after = instance.failure->after;
      if (!after || !instance.Hits(from) || !after->Counts(packets.front().tag)) continue;
      if (++instance.packets != after->first) continue;
      --awaiting_packets_;
      Begin(instance, now_);
    }
    AdvanceTo(now_);
  }
  network_.Send(from, packets, now_);
}

rvt::WcStatus Failures::OnSendRequest(net::HostIndex host, bool reliable) {
  const net::Failure* struck = nullptr;
  for (Instance& instance : instances_) {
    const net::Failure& failure = *instance.failure;
    if (failure.kind != kFailCompletion || now_ < instance.begin || !instance.Hits(host)) continue;
    if (!reliable && net::NeedsReliability(failure.status)) continue;
    if (++instance.requests < failure.first || instance.requests > failure.last || struck) continue;
    struck = &failure;
    instance.fired = true;
    if (watcher_) watcher_->OnFailure(host, failure, /*ends=*/false);
  }
  return struck ? struck->status : rvt::WcStatus::kSuccess;
}

void Failures::AddUnfired(std::vector<std::string>& rules) const {
  for (const net::Failure& failure : scenario_.faults.failures) {
    const auto fired = [&](const Instance& each) { return each.failure == &failure && each.fired; };
    if (std::ranges::none_of(instances_, fired)) rules.push_back(FormatFailure(failure));
  }
}

}  // namespace softrvt::sim
