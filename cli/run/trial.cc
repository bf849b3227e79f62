#include "cli/run/trial.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "bazel/absl_strings.h"
#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "net/fault/calls.h"
#include "topology/process_tree.h"
#include "topology/run_log.h"

namespace softrvt::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using nlohmann::json;

constexpr size_t kLastLines = 20;
constexpr size_t kLongestLine = 300;
constexpr std::streamoff kLastBytes = 256 << 10;

// A process that is killed may leave half a line.
std::vector<json> ReadJsonLines(const fs::path& path) {
  std::vector<json> objects;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    json object = json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (object.is_object()) objects.push_back(std::move(object));
  }
  return objects;
}

// The checker's warnings are left out, since they would crowd out the program's last words.
std::vector<std::string> LastLinesOf(const fs::path& path) {
  std::ifstream file(path, std::ios::ate);
  file.seekg(std::max<std::streamoff>(0, std::streamoff(file.tellg()) - kLastBytes));
  std::vector<std::string> lines;
  bool in_warning = false;
  for (std::string line; std::getline(file, line);) {
    in_warning = line.starts_with("softrvt: warning: ") || (in_warning && line.starts_with("  "));
    if (in_warning) continue;
    if (lines.size() == kLastLines) lines.erase(lines.begin());
    lines.push_back(line.substr(0, kLongestLine));
  }
  return lines;
}

CallSite SiteOf(const json& event) {
  const std::string call = event.at("call");
  CallSite site = {{.kind = net::Failure::Kind::kFailCall,
                    .device = event.at("device"),
                    .host = event.at("host").dump(),
                    .call = call,
                    .stack = event.at("stack").get<uint32_t>(),
                    .error = net::FindCall(call)->usual_error}};
  for (const json& frame : event.at("frames")) {
    site.frames.push_back({frame.at("module"), frame.at("offset")});
  }
  return site;
}

// The tools of a script die of others, such as SIGPIPE, every day.
bool IsFault(int number) {
  constexpr int kFaults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
  return std::ranges::count(kFaults, number) > 0;
}

void ReadRunLog(const fs::path& path, Trial& trial) {
  std::map<pid_t, std::string> programs;
  for (const json& event : ReadJsonLines(path)) {
    const pid_t pid = event.at("pid");
    const std::string type = event.at("event");
    if (type == "process") programs[pid] = event.at("program");
    if (type == "call") trial.sites.push_back(SiteOf(event));
    if (type == "failure") trial.call_failed = true;
    if (type != "death" || !trial.crash.empty()) continue;
    const int number = event.at("signal");
    if (!programs.contains(pid) && !IsFault(number)) continue;
    trial.crash = absl::StrFormat("%s died of signal %d (%s)",
                                  programs.contains(pid) ? programs[pid] : "a process", number,
                                  strsignal(number));
  }
}

// Orphans come to this process, so these are all that the run has left.
std::vector<pid_t> ProcessesBesides(pid_t runner) {
  std::vector<pid_t> processes = topology::WithDescendants(getpid());
  std::erase_if(processes, [runner](pid_t pid) { return pid == getpid() || pid == runner; });
  return processes;
}

std::string NamesOf(const std::vector<pid_t>& processes) {
  std::vector<std::string> names;
  for (const pid_t pid : processes) {
    std::string name;
    std::getline(std::ifstream(absl::StrFormat("/proc/%d/comm", pid)), name);
    if (!name.empty() && name != "softrvt") names.push_back(name);
  }
  return absl::StrJoin(names, ", ");
}

bool KillAllBesides(pid_t runner) {
  const std::vector<pid_t> processes = ProcessesBesides(runner);
  for (const pid_t pid : processes) kill(pid, SIGKILL);
  return !processes.empty();
}

// The runner itself is spared, so that it collects the findings and removes its files.
void Await(const Supervisor& supervisor, pid_t runner, std::optional<rvt::Duration> patience,
           Trial& trial) {
  const Clock::time_point start = Clock::now();
  int status = 0;
  while (waitpid(runner, &status, WNOHANG) == 0) {
    if (patience && Clock::now() - start > *patience && trial.hang.empty()) {
      trial.hang = absl::StrCat("still running after ", net::FormatDuration(*patience), ": ",
                                NamesOf(ProcessesBesides(runner)));
    }
    if (supervisor.interrupted() || !trial.hang.empty()) KillAllBesides(runner);
    std::this_thread::sleep_for(10ms);
  }
  trial.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  trial.length = Clock::now() - start;
  // A server that stayed would keep its port from the next run.
  for (const auto end = Clock::now() + 10s; KillAllBesides(runner) && Clock::now() < end;) {
    std::this_thread::sleep_for(10ms);
  }
  while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
}

std::string Inherited(const char* variable, const char* separator) {
  const char* value = std::getenv(variable);
  return value && *value ? absl::StrCat(separator, value) : "";
}

}  // namespace

std::optional<Trial> RunTrial(Runner& runner, const Request& request, topology::Settings settings,
                              const std::optional<net::Failure>& rule,
                              std::optional<rvt::Duration> patience) {
  const ScratchDirectory scratch;
  const fs::path log = scratch.path() / "log", output = scratch.path() / "output";
  if (!std::ofstream(log)) ThrowErrno("cannot write " + log.string());
  settings.check_report_file = scratch.path() / "findings";
  // Otherwise ASan ends a program with status 1, like any clean error exit.
  Variables variables = {{"ASAN_OPTIONS", "abort_on_error=1" + Inherited("ASAN_OPTIONS", ":")},
                         {topology::kRunLogVariable, log}};
  if (rule) {
    settings.faults.failures.push_back(*rule);
    variables["SOFTRVT_FAULT"] = FormatFailure(*rule) + Inherited("SOFTRVT_FAULT", "\n");
  } else {
    variables["SOFTRVT_LEARN_CALLS"] = "1";
  }
  const auto run = [&] {
    constexpr rlimit kNoCores = {0, 0};
    setrlimit(RLIMIT_CORE, &kNoCores);
    setpgid(0, 0);  // a script's `kill 0` must not end the other runs
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    Export(variables);
    return runner.Run(request, settings).status;
  };

  Trial trial;
  Await(runner.supervisor(), StartAside(run, output, output), patience, trial);
  if (runner.supervisor().interrupted()) return std::nullopt;
  if (settings.virtual_time && trial.status == replay::kExitDeadlock) trial.hang = "a deadlock";
  if (settings.virtual_time && trial.status == replay::kExitTimeout) {
    trial.hang = "still running at the --timeout";
  }
  ReadRunLog(log, trial);
  for (const json& finding : ReadJsonLines(settings.check_report_file)) {
    if (finding.at("severity") == "error") trial.checker_errors.insert(finding.at("kind"));
  }
  trial.last_output = LastLinesOf(output);
  return trial;
}

}  // namespace softrvt::cli
