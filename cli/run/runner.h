// Runs the program once, live or in virtual time, and collects its outputs.
#pragma once

#include <filesystem>
#include <functional>

#include "cli/launch/job.h"
#include "cli/run/request.h"
#include "replay/launcher/launch.h"

namespace softrvt::cli {

// Whether this run starts a job in virtual time. One that is inside such a job joins it instead.
bool StartsVirtualJob(const topology::Settings& settings);

class Runner {
 public:
  explicit Runner(Supervisor& supervisor) : supervisor_(supervisor) {}

  // The program sees the options in the environment. `settings` say which files to write. `slot`
  // tells apart the runs that go side by side.
  Ending Run(const Request& request, const topology::Settings& settings, int slot = -1);

  // For a plain run. With nothing to collect or report, it becomes the program.
  static Ending RunOrBecome(const Request& request, const topology::Settings& settings);

  Supervisor& supervisor() { return supervisor_; }

 private:
  Ending Supervise(const Request& request, const topology::Settings& settings, JobMembership& job,
                   bool collects, int slot);
  [[noreturn]] void StartVirtualJob(const Request& request, const topology::Settings& settings,
                                    JobMembership& job, int slot) const;

  Supervisor& supervisor_;
  replay::Warnings warnings_;
};

// Exports the seed, and returns the settings with it.
topology::Settings WithSeed(topology::Settings settings, uint64_t seed);
// For a run that is to be like any other, but must not write the user's files.
topology::Settings WithoutFiles(topology::Settings settings);

// Calls `work` in a child process, whose standard output and error go to these files, and whose
// input starts afresh if it is a file and is otherwise empty. The child exits with the result.
pid_t StartAside(const std::function<int()>& work,
                 const std::filesystem::path& output = "/dev/null",
                 const std::filesystem::path& errors = "/dev/null");

struct Finished {
  pid_t pid = 0;
  int status = 0;
};
// Waits for any such child. Returns nothing if the launcher is asked to stop first.
std::optional<Finished> AwaitAside(const Supervisor& supervisor);

}  // namespace softrvt::cli
