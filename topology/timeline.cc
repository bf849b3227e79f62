#include "topology/timeline.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "topology/sysfs_state.h"

namespace softrvt::topology {

using enum net::Failure::Kind;

void Timeline::Refresh(const std::function<void(const net::FaultPlan&, rvt::Time)>& on_own_rule) {
  revision_ = job_.revision();
  const std::span<Job::Rule> rules = job_.rules();
  known_.resize(rules.size());
  for (size_t i = 0; i < rules.size(); ++i) {
    Job::Rule& rule = rules[i];
    if (known_[i] || !rule.written) continue;
    known_[i] = true;
    net::FaultPlan plan;
    std::string error;
    if (!rule.for_all || !ParseFault(rule.text, net::RuleScope::kProcess, plan, error)) continue;
    if (!plan.failures.empty() && plan.failures.front().is_shared()) {
      entries_.push_back({plan.failures.front(), &rule});
    } else if (on_own_rule) {
      on_own_rule(plan, rule.begin);
    }
  }
}

DeviceState Timeline::StateOf(uint32_t host, uint32_t device, rvt::Time time) const {
  DeviceState state;
  const std::string name = std::to_string(host);
  for (const Entry& entry : entries_) {
    if (!entry.IsInForce(time) || !entry.failure.Hits(name, device)) continue;
    state.port_down |= entry.failure.kind == kPortDown;
    state.removed |= entry.failure.kind == kRemoveDevice;
    state.gid_changes += entry.failure.kind == kChangeGid;
  }
  return state;
}

bool Timeline::Separates(uint32_t from_host, uint32_t to_host, rvt::Time time) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    const net::Failure& failure = entry.failure;
    if (failure.kind != kPartition || !entry.IsInForce(time)) return false;
    const std::string from = std::to_string(from_host), to = std::to_string(to_host);
    return (failure.host == from && failure.other_host == to) ||
           (failure.host == to && failure.other_host == from && !failure.one_way);
  });
}

rvt::Time Timeline::NextChange(rvt::Time after) const {
  rvt::Time next = rvt::kNever;
  for (const Entry& entry : entries_) {
    for (const rvt::Time time : {entry.begin(), entry.end()}) {
      if (time > after) next = std::min(next, time);
    }
  }
  return next;
}

// A slow writer can overwrite a newer state, so each looks again after it has written.
// Rules that overlap take the port down once.
uint32_t Timeline::CountPortDowns(uint32_t host, uint32_t device, rvt::Time until) const {
  std::set<rvt::Time> falls;
  for (const Entry& entry : entries_) {
    const rvt::Time begin = entry.begin();
    if (begin <= until && StateOf(host, device, begin).port_down &&
        !StateOf(host, device, begin - rvt::Duration(1)).port_down) {
      falls.insert(begin);
    }
  }
  return falls.size();
}

void Timeline::Show(const std::string& sysfs_root, uint32_t host,
                    const std::function<rvt::Time()>& clock) {
  std::map<uint32_t, DeviceState> shown;
  for (bool wrote = true; std::exchange(wrote, false);) {
    const rvt::Time now = clock();
    for (const Entry& entry : entries_) {
      if (entry.failure.kind == kPartition || entry.begin() > now) continue;
      const uint32_t device = entry.failure.device;
      const DeviceState state = StateOf(host, device, now);
      if (const auto last = shown.find(device); last != shown.end() && last->second == state) {
        continue;
      }
      shown[device] = state;
      wrote = true;
      const bool exists =
          ShowInSysfs(sysfs_root, {host, device}, state, CountPortDowns(host, device, now));
      for (const Entry& cause : entries_) {
        const bool hits =
            cause.failure.kind != kPartition && cause.failure.Hits(std::to_string(host), device);
        if (exists && hits && cause.begin() <= now) cause.rule->fired = true;
      }
    }
  }
}

Job::Rule* AddFailure(Job& job, const net::Failure& failure, bool for_all, rvt::Time now) {
  const rvt::Time begin =
      failure.after ? rvt::kNever : std::max(job.origin().start + failure.at, now);
  return job.Add(FormatFailure(failure), for_all, begin);
}

}  // namespace softrvt::topology
