// The state of a job's cluster at any time. It follows from the job's rules alone, so processes
// agree on it without talking.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "net/fault/plan.h"
#include "topology/cluster.h"
#include "topology/job.h"

namespace softrvt::topology {

class Timeline {
 public:
  struct Entry {
    net::Failure failure;
    Job::Rule* rule;

    rvt::Time begin() const { return rule->begin; }
    rvt::Time end() const { return failure.EndAfter(begin()); }
    bool IsInForce(rvt::Time time) const { return begin() <= time && time < end(); }
  };

  explicit Timeline(Job& job) : job_(job) {}

  uint64_t revision() const { return revision_; }  // of the job, as last taken in
  bool is_stale() const { return revision_ != job_.revision(); }
  // Takes in the job's new rules. Those that each process applies by itself go to `on_own_rule`.
  void Refresh(const std::function<void(const net::FaultPlan&, rvt::Time begin)>& on_own_rule = {});

  const std::vector<Entry>& entries() const { return entries_; }
  DeviceState StateOf(uint32_t host, uint32_t device, rvt::Time time) const;
  bool Separates(uint32_t from_host, uint32_t to_host, rvt::Time time) const;
  rvt::Time NextChange(rvt::Time after) const;

  // Brings a host's generated sysfs tree up to date. Anyone may, at any time.
  void Show(const std::string& sysfs_root, uint32_t host, const std::function<rvt::Time()>& clock);

 private:
  uint32_t CountPortDowns(uint32_t host, uint32_t device, rvt::Time until) const;

  Job& job_;
  uint64_t revision_ = 0;
  std::vector<bool> known_;
  std::vector<Entry> entries_;
};

// Adds a failure to a job. One that names no packet begins at its time, but not before `now`.
Job::Rule* AddFailure(Job& job, const net::Failure& failure, bool for_all, rvt::Time now);

}  // namespace softrvt::topology
