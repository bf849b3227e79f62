#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>

#include "bazel/absl_strings.h"
#include "check/waits.h"
#include "cli/launch/error.h"
#include "cli/launch/namespaces.h"
#include "cli/subcommands.h"
#include "topology/process_tree.h"

namespace softrvt::cli {
namespace {

using Outcome = check::WaitsAnswer::Outcome;

Outcome PrintWaits(pid_t pid) {
  const check::WaitsAnswer answer = check::AskForWaits(pid, std::chrono::seconds(3));
  if (answer.outcome != Outcome::kAnswered) return answer.outcome;
  const std::string text = answer.text.empty() ? "no QP has unfinished work" : answer.text;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::PrintF("pid %d: %s\n", pid, line);
  }
  std::fflush(stdout);
  return answer.outcome;
}

// A process can be asked only from its own network, and there is no way back out of that.
Outcome PrintWaitsOfIsolated(pid_t pid) {
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child == 0)
    _exit(static_cast<int>(JoinNetworkOf(pid) ? PrintWaits(pid) : Outcome::kNoDevice));
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) ThrowErrno("cannot fork", kExitFailure);
  return WIFEXITED(status) ? static_cast<Outcome>(WEXITSTATUS(status)) : Outcome::kAnswered;
}

int ShowWaits(pid_t root) {
  using enum Outcome;
  const std::string name = std::to_string(root);
  if (!std::filesystem::exists("/proc/" + name)) {
    return Fail(kExitFailure, "there is no process " + name);
  }
  int status = 0;
  bool found = false;
  for (const pid_t pid : topology::WithDescendants(root)) {
    const Outcome outcome = SharesNetworkWith(pid) ? PrintWaits(pid) : PrintWaitsOfIsolated(pid);
    found |= outcome != kNoDevice;
    if (outcome == kSilent) {
      status =
          Fail(kExitFailure,
               "process " + std::to_string(pid) +
                   " does not answer: it is stopped, or is another user's, or runs with --virtual");
    }
  }
  if (found) return status;
  return Fail(kExitFailure, "neither process " + name + " nor its descendants have made a QP");
}

}  // namespace

void AddWaitsCommand(Command program) {
  auto pid = std::make_shared<uint64_t>();
  Command waits = program.Subcommand("waits", "Ask a running program what its QPs are waiting for");
  waits.Positional("PID", "The process to ask, with its descendants",
                   StoreNumber(pid.get(), 1, INT32_MAX), Times::kOnce);
  waits.Action([pid] { return ShowWaits(static_cast<pid_t>(*pid)); });
}

}  // namespace softrvt::cli
