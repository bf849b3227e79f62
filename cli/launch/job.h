// One `run`'s part in a job: the outermost starts it, and those inside join it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "cli/launch/directories.h"
#include "topology/job.h"
#include "topology/settings.h"
#include "topology/timeline.h"

namespace softrvt::cli {

inline constexpr char kJobVariable[] = "SOFTRVT_JOB";
inline constexpr std::string_view kJobPrefix = "job-";  // of a job's folder

// The job's folder that a process was started with. `process` is its folder in /proc.
std::optional<fs::path> JobInEnvironmentOf(const fs::path& process);

// On the clock of the job's devices. Only its own processes can read a virtual one.
rvt::Time NowIn(const topology::Job& job);

// Brings the sysfs trees of all the job's hosts up to date.
void ShowFailures(topology::Job& job);

class JobMembership {
 public:
  // Starts a job with the rules in `settings`, or, if there is an outer one and `may_join`, adds
  // those of `given` to that.
  JobMembership(const topology::Settings& settings, const topology::Settings& given, bool may_join);
  JobMembership(const JobMembership&) = delete;
  ~JobMembership();  // removes a job that it started, unless that is kept

  // Exports what leads a program to the job, and to its host's devices as this network has them.
  void Enter(const topology::Settings& settings);
  void Keep() { removes_job_ = false; }  // for processes that outlive the launcher

  // Whether the launcher has to stay, for those below.
  bool has_rules() const { return !rules_.empty(); }
  void Update();  // does nothing in virtual time, whose clock only the job can give
  rvt::Time UpdateBy(const std::function<rvt::Time()>& clock);  // returns when to call it again
  void ReportUnfiredRules();

 private:
  void AddRules(const net::FaultPlan& plan);

  std::unique_ptr<topology::Job> job_;
  bool removes_job_ = false;
  std::vector<const topology::Job::Rule*> rules_;
  std::optional<topology::Timeline> timeline_;
  rvt::Time next_change_ = rvt::kNever;
};

}  // namespace softrvt::cli
