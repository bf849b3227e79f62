#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <thread>

#include "cli/launch/job.h"
#include "cli/subcommands.h"
#include "topology/process_tree.h"

namespace softrvt::cli {
namespace {

using namespace std::chrono_literals;

struct Request {
  uint64_t pid = 0;
  net::FaultPlan plan;
};

// A launcher has its job only mapped, and a shell has it only in its environment.
std::unique_ptr<topology::Job> JobOf(pid_t pid) {
  const fs::path process = "/proc/" + std::to_string(pid);
  std::ifstream maps(process / "maps");
  for (std::string line; std::getline(maps, line);) {
    if (!line.ends_with(std::string("/") + topology::Job::kStateFile)) continue;
    const fs::path file = line.substr(line.find('/'));
    if (!file.parent_path().filename().string().starts_with(kJobPrefix)) continue;
    if (auto job = topology::Job::Join(file.parent_path())) return job;
  }
  const std::optional<fs::path> job = JobInEnvironmentOf(process);
  return job ? topology::Job::Join(*job) : nullptr;
}

std::unique_ptr<topology::Job> FindJob(pid_t root) {
  const std::string name = "process " + std::to_string(root);
  // After `softrvt run ... &`, a script may come here before the launcher has got going.
  for (int tries = 0; tries < 50; ++tries, std::this_thread::sleep_for(20ms)) {
    struct stat status = {};
    if (stat(("/proc/" + std::to_string(root)).c_str(), &status) != 0) {
      throw Failure(kExitFailure, "there is no " + name);
    }
    if (status.st_uid != geteuid()) throw Failure(kExitFailure, name + " is another user's");
    for (const pid_t pid : topology::WithDescendants(root)) {
      if (auto job = JobOf(pid)) return job;
    }
  }
  throw Failure(kExitFailure, "neither " + name + " nor its descendants run under `softrvt run`");
}

// Every process looks at the job's rules whenever it takes its lock, so none has to answer.
int Inject(const Request& request) {
  const std::unique_ptr<topology::Job> job = FindJob(static_cast<pid_t>(request.pid));
  if (job->origin().virtual_time) {
    return Fail(kExitFailure,
                "a job under --virtual must repeat, so give it the rule with --fault");
  }
  const net::FaultPlan& plan = request.plan;
  if (job->origin().fixed_addresses && plan.rules.empty() &&
      plan.failures.front().kind == net::Failure::Kind::kChangeGid) {
    return Fail(kExitFailure, "a job with --addr or --link libfabric cannot change its GID");
  }
  const topology::Job::Rule* added =
      plan.rules.empty() ? AddFailure(*job, plan.failures.front(), true, NowIn(*job))
                         : job->Add(FormatRule(plan.rules.front()), true, NowIn(*job));
  if (!added) return Fail(kExitFailure, "the job has no room for another rule");
  ShowFailures(*job);
  return 0;
}

}  // namespace

void AddInjectCommand(Command program) {
  auto request = std::make_shared<Request>();
  Command inject = program.Subcommand("inject", "Apply a --fault rule to a running job, now");
  inject.Positional("PID", "A process of the job, or one that started it",
                    StoreNumber(&request->pid, 1, INT32_MAX), Times::kOnce);
  const auto take_rule = [request](const std::string& text) {
    std::string error;
    ParseFault(text, net::RuleScope::kProcess, request->plan, error);
    return error;
  };
  inject.Positional("RULE", "As for --fault, in quotes", take_rule, Times::kOnce);
  inject.Footer("Example:\n  softrvt inject 4242 'port down for 200ms'");
  inject.Action([request] { return Inject(*request); });
}

}  // namespace softrvt::cli
