#include "check/report/symbolize.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "bazel/absl_strings.h"

namespace softrvt::check {
namespace {

// Empty if the command cannot run. Its environment is empty: the launcher's may preload the shim.
std::string OutputOf(std::vector<std::string> command) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  char* environment[] = {nullptr};
  pid_t pid = 0;
  const bool started =
      posix_spawnp(&pid, argv[0], &actions, nullptr, argv.data(), environment) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  char block[4096];
  for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(ends[0], block, sizeof block))) > 0;) {
    output.append(block, size);
  }
  close(ends[0]);
  if (started) TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  return output;
}

// A C++ parameter list can run to several lines, and the location says as much.
std::string TidyFunction(std::string name) {
  if (name == "??") return "";
  absl::StrReplaceAll({{"(anonymous namespace)::", ""}}, &name);
  int depth = 0;
  for (size_t i = name.rfind(')') + 1; i-- > 0;) {
    depth += (name[i] == ')') - (name[i] == '(');
    if (depth == 0) return name.substr(0, i);
  }
  return name;
}

std::string TidyLocation(std::string location) {
  location.erase(std::min(location.find(" (discriminator"), location.size()));
  if (location.starts_with("??") || location.ends_with(":?") || location.ends_with(":0")) return "";
  // Bazel names the compiler's directory so, and here it would be the wrong process's.
  return std::string(absl::StripPrefix(location, "/proc/self/cwd/"));
}

// By offset: the function there, and then each one that it was inlined into.
using Calls = std::map<uint64_t, std::vector<Frame>>;

void LookUp(const std::string& module, Calls& calls) {
  std::vector<std::string> command = {"addr2line",  "--addresses", "--functions", "--inlines",
                                      "--demangle", "--exe",       module};
  for (const auto& [offset, frames] : calls) command.push_back(Hex(offset));

  std::istringstream lines(OutputOf(std::move(command)));
  uint64_t offset = 0;
  for (std::string line, location; std::getline(lines, line);) {
    if (line.starts_with("0x")) {
      offset = std::strtoull(line.c_str(), nullptr, 16);
    } else if (std::getline(lines, location)) {
      calls[offset].push_back({module, offset, TidyFunction(line), TidyLocation(location)});
    }
  }
}

}  // namespace

void Symbolize(Finding& finding) {
  std::map<std::string, Calls> modules;
  for (const Stack& stack : finding.stacks) {
    for (const Frame& frame : stack.frames) modules[frame.module].try_emplace(frame.offset);
  }
  for (auto& [module, calls] : modules) {
    if (!module.empty()) LookUp(module, calls);
  }
  for (Stack& stack : finding.stacks) {
    std::vector<Frame> frames;
    for (const Frame& frame : stack.frames) {
      const std::vector<Frame>& known = modules[frame.module][frame.offset];
      frames.insert(frames.end(), known.begin(), known.end());
      if (known.empty()) frames.push_back(frame);
      if (frames.back().function == "main") break;
    }
    stack.frames = std::move(frames);
  }
}

}  // namespace softrvt::check
