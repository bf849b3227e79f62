#include "check/report/symbolize.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <optional>
#include <utility>

#include "bazel/absl_strings.h"

namespace softrvt::check {
namespace {

// Gives `take` each line of a command's output, until it returns false. There is none if the
// command cannot run. Its environment is empty: the launcher's may preload the shim.
void ForEachLineOf(std::vector<std::string> command,
                   const std::function<bool(absl::string_view)>& take) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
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

  std::string unread;
  char block[1 << 16];
  bool wanted = true;
  for (ssize_t size;
       wanted && (size = TEMP_FAILURE_RETRY(read(ends[0], block, sizeof block))) > 0;) {
    unread.append(block, size);
    size_t start = 0;
    for (size_t end; wanted && (end = unread.find('\n', start)) != unread.npos; start = end + 1) {
      wanted = take({&unread[start], end - start});
    }
    unread.erase(0, start);
  }
  close(ends[0]);
  if (!started) return;
  if (!wanted) kill(pid, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
}

// A C++ parameter list can run to several lines, and the location says as much. The name of a
// lambda has those of the functions around it too.
std::string TidyFunction(std::string name) {
  if (name == "??") return "";
  absl::StrReplaceAll({{"(anonymous namespace)::", ""}}, &name);
  if (const size_t last = name.rfind(')'); last != name.npos) name.erase(last + 1);
  std::string tidy;
  int depth = 0;
  for (const char c : name) {
    depth += c == '(';
    if (depth == 0) tidy += c;
    depth -= c == ')';
    if (c == ')' && depth == 0 && tidy.ends_with("operator")) tidy += "()";
  }
  return tidy;
}

std::string TidyLocation(std::string location) {
  location.erase(std::min(location.find(" (discriminator"), location.size()));
  if (location.starts_with("??") || location.ends_with(":?") || location.ends_with(":0")) return "";
  // Bazel names the compiler's directory so, and here it would be the wrong process's.
  return std::string(absl::StripPrefix(location, "/proc/self/cwd/"));
}

void LookUp(const std::string& module, Symbolizer::Calls& calls) {
  std::vector<std::string> command = {"addr2line",  "--addresses", "--functions", "--inlines",
                                      "--demangle", "--exe",       module};
  for (const auto& [offset, frames] : calls) command.push_back(Hex(offset));

  uint64_t offset = 0;
  std::optional<std::string> function;
  ForEachLineOf(std::move(command), [&](absl::string_view view) {
    const std::string line(view);
    if (function) {
      calls[offset].push_back({module, offset, TidyFunction(*function), TidyLocation(line)});
      function.reset();
    } else if (line.starts_with("0x")) {
      offset = std::strtoull(line.c_str(), nullptr, 16);
    } else {
      function = line;
    }
    return true;
  });
}

// A row of readelf's line table: "verbs.h  3342  0x113d  1  x". The line is "-" where code ends.
struct Row {
  static std::optional<Row> Parse(absl::string_view text) {
    const size_t address = text.rfind(" 0x");
    if (address == text.npos) return std::nullopt;
    const absl::string_view place = absl::StripTrailingAsciiWhitespace(text.substr(0, address));
    const size_t line = place.rfind(' ');
    if (line == place.npos) return std::nullopt;
    return Row{std::string(absl::StripTrailingAsciiWhitespace(place.substr(0, line))),
               std::string(place.substr(line + 1)), std::strtoull(&text[address], nullptr, 16)};
  }

  std::string file;  // without its folder
  std::string line;
  uint64_t address = 0;
};

// With DWARF 5, Debian 12's addr2line takes code from a header for the including file's if that
// code comes first in its unit, as an unoptimised ibv_post_send does. readelf gets it right.
void CorrectFiles(const std::string& module, Symbolizer::Calls& calls) {
  constexpr int kMaxRows = 4'000'000;  // a few seconds' worth
  std::map<uint64_t, std::string*> unchecked;
  for (auto& [offset, frames] : calls) {
    if (!frames.empty() && !frames[0].location.empty()) unchecked[offset] = &frames[0].location;
  }
  if (unchecked.empty()) return;

  int rows = 0;
  Row last{.line = "-"};
  ForEachLineOf({"readelf", "--wide", "--debug-dump=decodedline", module}, [&](auto text) {
    std::optional<Row> row = Row::Parse(text);
    if (!row) return true;
    for (auto it = unchecked.lower_bound(last.address);
         it != unchecked.end() && it->first < row->address;) {
      std::string& location = *it->second;
      const bool is_its_row = location.ends_with(":" + last.line);
      if (is_its_row && !location.ends_with(last.file + ":" + last.line)) {
        location = last.file + ":" + last.line;
      }
      it = is_its_row ? unchecked.erase(it) : std::next(it);
    }
    last = std::move(*row);
    return !unchecked.empty() && ++rows < kMaxRows;
  });
}

}  // namespace

void Symbolizer::Symbolize(Finding& finding) {
  std::map<std::string, Calls> unknown;
  for (const Stack& stack : finding.stacks) {
    for (const Frame& frame : stack.frames) {
      if (frame.module.empty() || known_[frame.module].contains(frame.offset)) continue;
      unknown[frame.module].try_emplace(frame.offset);
    }
  }
  for (auto& [module, calls] : unknown) {
    LookUp(module, calls);
    // libc ends every stack, and its tables are long.
    if (!absl::StrContains(module, "/libc.so")) CorrectFiles(module, calls);
    known_[module].merge(calls);
  }
  for (Stack& stack : finding.stacks) {
    std::vector<Frame> frames;
    for (const Frame& frame : stack.frames) {
      const std::vector<Frame>& known = known_[frame.module][frame.offset];
      frames.insert(frames.end(), known.begin(), known.end());
      if (known.empty()) frames.push_back(frame);
      if (frames.back().function == "main") break;
    }
    stack.frames = std::move(frames);
  }
}

}  // namespace softrvt::check
