#include "cli/run/verify.h"

#include <algorithm>
#include <fstream>
#include <iostream>

#include "bazel/absl_strings.h"
#include "cli/launch/directories.h"
#include "cli/launch/error.h"

namespace softrvt::cli {
namespace {

std::string Quote(const std::string& line, bool exists) {
  constexpr size_t kLongest = 400;
  if (!exists) return "(nothing more)";
  std::string shown = line.substr(0, kLongest);
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' && c != '\t'; }, '?');
  return line.size() > kLongest ? shown + "..." : shown;
}

// "" if the files are the same.
std::string FirstDifference(const char* what, const fs::path& first, const fs::path& second) {
  std::ifstream one(first), other(second);
  for (uint64_t number = 1;; ++number) {
    std::string line, other_line;
    const bool has_line = !!std::getline(one, line), has_other = !!std::getline(other, other_line);
    if (has_line != has_other || line != other_line || one.eof() != other.eof()) {
      return absl::StrFormat("\n  %s, line %d:\n    first:  %s\n    second: %s", what, number,
                             Quote(line, has_line), Quote(other_line, has_other));
    }
    if (!has_line) return "";
  }
}

void Show(const fs::path& path, std::ostream& stream) {
  if (fs::file_size(path) != 0) stream << std::ifstream(path).rdbuf() << std::flush;
}

}  // namespace

Ending Verify(Runner& runner, const Request& request, const topology::Settings& settings,
              int slot) {
  const ScratchDirectory scratch;
  const auto file = [&](const char* name, int run) {
    return scratch.path() / (name + std::to_string(run));
  };
  int status[2] = {};
  for (const int run : {0, 1}) {
    const auto work = [&] {
      topology::Settings own = run == 0 ? settings : WithoutFiles(settings);
      own.trace_file = file("trace", run);
      if (settings.trace_file.empty()) Export({{"SOFTRVT_TRACE", "/dev/null"}});
      return runner.Run(request, own, slot).status;
    };
    const pid_t child = StartAside(work, file("output", run), file("errors", run));
    for (std::optional<Finished> finished; !finished || finished->pid != child;) {
      finished = AwaitAside(runner.supervisor());
      if (!finished) return {Fail(kExitFailure, "interrupted")};
      status[run] = finished->status;
    }
  }
  Show(file("output", 0), std::cout);
  Show(file("errors", 0), std::cerr);
  if (!settings.trace_file.empty()) {
    std::ofstream trace(settings.trace_file);
    Show(file("trace", 0), trace);
    if (!trace) ThrowErrno("cannot write " + settings.trace_file);
  }

  std::string differences =
      FirstDifference("the trace", file("trace", 0), file("trace", 1)) +
      FirstDifference("standard output", file("output", 0), file("output", 1)) +
      FirstDifference("standard error", file("errors", 0), file("errors", 1));
  if (status[0] != status[1]) {
    absl::StrAppendFormat(&differences, "\n  the exit status: first %d, then %d", status[0],
                          status[1]);
  }
  if (!differences.empty()) {
    return {Fail(kExitDiffers, "--verify: two runs of one seed differ, first in" + differences)};
  }
  if (!request.seeds) Say("--verify: two runs gave the same output, exit status and trace");
  return {status[0]};
}

}  // namespace softrvt::cli
