#include "cli/launch/job.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <set>

#include "cli/launch/environment.h"
#include "cli/launch/error.h"
#include "cli/launch/sysfs.h"
#include "replay/job/job.h"

namespace softrvt::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kHostPrefix = "host-";
constexpr size_t kJobsBeforeCleaning = 16;

rvt::Time MonotonicNow() { return rvt::Time(std::chrono::steady_clock::now().time_since_epoch()); }

ino_t PidNamespace() {
  struct stat status = {};
  stat("/proc/self/ns/pid", &status);
  return status.st_ino;
}

std::set<fs::path> JobsInEnvironments() {
  std::set<fs::path> jobs;
  std::error_code ignored;
  for (const fs::path& process : fs::directory_iterator("/proc", ignored)) {
    if (const auto job = JobInEnvironmentOf(process)) jobs.insert(*job);
  }
  return jobs;
}

bool IsLocked(const fs::path& job) {
  const int fd = open((job / topology::Job::kStateFile).c_str(), O_RDONLY | O_CLOEXEC);
  const bool locked = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0;
  close(fd);
  return locked;
}

// A launcher that becomes the program leaves its job's folder for a later one to remove.
void RemoveEndedJobs(const fs::path& parent) {
  std::vector<std::pair<fs::path, fs::file_time_type::duration>> jobs;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (!entry.path().filename().string().starts_with(kJobPrefix)) continue;
    const fs::file_time_type changed = entry.last_write_time(ignored);
    const auto age = ignored ? 0s : fs::file_time_type::clock::now() - changed;
    if (age > 10s) jobs.emplace_back(entry.path(), age);
  }
  if (jobs.size() < kJobsBeforeCleaning) return;
  const std::set<fs::path> named = JobsInEnvironments();
  for (const auto& [path, age] : jobs) {
    if (named.contains(path)) continue;
    // The processes of another PID namespace are not to be seen from here.
    if (const auto job = topology::Job::Join(path);
        job && job->origin().pid_namespace != PidNamespace() && age < 24h) {
      continue;
    }
    if (!IsLocked(path)) fs::remove_all(path, ignored);
  }
}

std::unique_ptr<topology::Job> StartJob(const topology::Settings& settings) {
  const bool virtual_time = settings.virtual_time;
  const fs::path parent = fs::canonical(UserDirectory());
  RemoveEndedJobs(parent);
  std::string path = (parent / kJobPrefix) += "XXXXXX";
  const topology::Job::Origin origin = {.start = virtual_time ? rvt::Time() : MonotonicNow(),
                                        .root = getpid(),
                                        .pid_namespace = PidNamespace(),
                                        .virtual_time = virtual_time,
                                        .fixed_addresses = settings.has_fixed_address()};
  auto job = mkdtemp(path.data()) ? topology::Job::Create(path, origin) : nullptr;
  if (!job) ThrowErrno("cannot make a folder for the job in " + parent.string());
  return job;
}

void ShowFailuresBy(topology::Job& job, const std::function<rvt::Time()>& clock) {
  topology::Timeline timeline(job);
  timeline.Refresh();
  std::error_code ignored;
  for (const fs::path& tree : fs::directory_iterator(job.directory(), ignored)) {
    const std::string name = tree.filename();
    if (!name.starts_with(kHostPrefix)) continue;
    timeline.Show(tree, std::atoi(&name[kHostPrefix.size()]), clock);
  }
}

}  // namespace

std::optional<fs::path> JobInEnvironmentOf(const fs::path& process) {
  const std::string prefix = std::string(kJobVariable) + "=";
  std::ifstream environment(process / "environ");
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  return std::nullopt;
}

rvt::Time NowIn(const topology::Job& job) {
  return MonotonicNow() - rvt::Duration(job.origin().virtual_time ? replay::kUptimeAtStart : 0);
}

void ShowFailures(topology::Job& job) {
  ShowFailuresBy(job, [&job] { return NowIn(job); });
}

JobMembership::JobMembership(const topology::Settings& settings, const topology::Settings& given,
                             bool may_join) {
  if (may_join && !settings.job_directory.empty()) {
    job_ = topology::Job::Join(settings.job_directory);
  }
  removes_job_ = !job_;
  if (!job_) job_ = StartJob(settings);
  timeline_.emplace(*job_);
  AddRules(removes_job_ ? settings.faults : given.faults);
}

void JobMembership::Enter(const topology::Settings& settings) {
  const std::string stem = std::string(kHostPrefix) + std::to_string(settings.host);
  Export({{kJobVariable, job_->directory()},
          {"SYSFS_PATH", PrepareJobSysfs(settings, fs::path(job_->directory()) / stem)}});
  if (!settings.virtual_time || !removes_job_) ShowFailures(*job_);
}

JobMembership::~JobMembership() {
  std::error_code ignored;
  if (removes_job_) fs::remove_all(job_->directory(), ignored);
}

void JobMembership::AddRules(const net::FaultPlan& plan) {
  const rvt::Time now = removes_job_ ? job_->origin().start : NowIn(*job_);
  for (const net::Rule& rule : plan.rules) {
    rules_.push_back(job_->Add(FormatRule(rule), /*for_all=*/false, now));
  }
  for (const net::Failure& failure : plan.failures) {
    rules_.push_back(AddFailure(*job_, failure, failure.is_shared(), now));
  }
  if (std::ranges::count(rules_, nullptr) > 0) {
    throw Failure(kExitUsage, "--fault: a job takes at most " +
                                  std::to_string(topology::Job::kMaxRules) + " rules");
  }
}

// Each process that uses a device does this too, and on time. Here it is for those that only look.
void JobMembership::Update() {
  if (!job_->origin().virtual_time) UpdateBy(MonotonicNow);
}

rvt::Time JobMembership::UpdateBy(const std::function<rvt::Time()>& clock) {
  if (const rvt::Time now = clock(); timeline_->is_stale() || now >= next_change_) {
    timeline_->Refresh();
    next_change_ = timeline_->NextChange(now);
    ShowFailuresBy(*job_, clock);
  }
  return next_change_;
}

void JobMembership::ReportUnfiredRules() {
  for (const topology::Job::Rule* rule : rules_) {
    if (!rule->fired) Say("the fault '" + std::string(rule->text) + "' never fired");
  }
}

}  // namespace softrvt::cli
