#include "cli/run/sweep.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <numeric>

#include "bazel/absl_strings.h"
#include "cli/launch/namespaces.h"
#include "cli/run/shrink.h"
#include "cli/run/verify.h"
#include "cli/simulation/progress_bar.h"

namespace softrvt::cli {
namespace {

struct Outcome {
  uint64_t seed = 0;
  Ending ending;  // of `seed`. It is 0 if all passed.
};

class Sweeper {
 public:
  Sweeper(Runner& runner, const Request& request, const topology::Settings& settings)
      : runner_(runner), request_(request), settings_(settings), seeds_(*request.seeds) {}

  Outcome OneByOne() {
    // A bar would garble output that goes to the same terminal.
    ProgressBar bar(isatty(STDOUT_FILENO) ? ProgressBar::Style::kLines : ProgressBar::Style::kBar);
    for (uint64_t seed = seeds_.first;; ++seed) {
      const Ending ending = RunSeed(settings_, seed);
      if (ending.status != 0 || seed == seeds_.last || interrupted()) return {seed, ending};
      bar.Update(seed - seeds_.first + 1, seeds_.last - seeds_.first + 1);
    }
  }

  // The runs are silent. The lowest seed that fails then runs again, for its output and files.
  Outcome SideBySide() {
    const Outcome outcome = Search();
    if (outcome.ending.status == 0 || interrupted()) return outcome;
    topology::Settings settings = settings_;
    settings.stats_file = "";  // it has its lines already
    const int again = RunSeed(settings, outcome.seed).status;
    if (again != outcome.ending.status && !interrupted()) {
      Say(
          absl::StrFormat("seed %d ended with status %d when it was run again, so the job does not "
                          "repeat. --verify shows where.",
                          outcome.seed, again));
    }
    return outcome;
  }

 private:
  struct Worker {
    uint64_t seed;
    int slot;
  };

  bool interrupted() const { return runner_.supervisor().interrupted(); }

  Ending RunSeed(const topology::Settings& settings, uint64_t seed, int slot = -1) {
    const topology::Settings seeded = WithSeed(settings, seed);
    return request_.verify ? Verify(runner_, request_, seeded, slot)
                           : runner_.Run(request_, seeded, slot);
  }

  pid_t Start(const Worker& worker) {
    return StartAside([&] {
      topology::Settings own = worker.seed == seeds_.last ? settings_ : WithoutFiles(settings_);
      own.stats_file = settings_.stats_file;
      return RunSeed(own, worker.seed, worker.slot).status;
    });
  }

  Outcome Search() {
    ProgressBar bar;
    std::map<pid_t, Worker> workers;
    std::vector<int> free_slots(request_.jobs);
    std::iota(free_slots.rbegin(), free_slots.rend(), 0);
    Outcome outcome = {seeds_.last};
    uint64_t next = seeds_.first, done = 0;
    for (bool all_started = false; !all_started || !workers.empty();) {
      for (; !all_started && !free_slots.empty(); free_slots.pop_back()) {
        const Worker worker = {next, free_slots.back()};
        workers[Start(worker)] = worker;
        all_started = next++ == seeds_.last;
      }
      const std::optional<Finished> finished = AwaitAside(runner_.supervisor());
      if (!finished) return {seeds_.first + done};
      const auto worker = workers.extract(finished->pid);
      if (!worker) continue;  // an orphan
      free_slots.push_back(worker.mapped().slot);
      bar.Update(++done, seeds_.last - seeds_.first + 1);
      if (finished->status == 0 || worker.mapped().seed > outcome.seed) continue;
      outcome = {worker.mapped().seed, {finished->status}};
      all_started = true;
      for (const auto& [pid, other] : workers) {
        if (other.seed > outcome.seed) kill(pid, SIGKILL);
      }
    }
    return outcome;
  }

  Runner& runner_;
  const Request& request_;
  const topology::Settings& settings_;
  const net::Range seeds_;
};

bool CanRunSideBySide(const Supervisor& supervisor) {
  StartAside([] { return Isolate(CLONE_NEWIPC).empty() ? 0 : 1; });
  const std::optional<Finished> trial = AwaitAside(supervisor);
  if (trial && trial->status == 0) return true;
  Say("-j needs network namespaces, lest runs clash on ports. The seeds run one at a time.");
  return false;
}

}  // namespace

int Sweep(Runner& runner, const Request& request, const topology::Settings& settings) {
  Sweeper sweeper(runner, request, settings);
  const auto [seed, ending] = request.jobs > 1 && CanRunSideBySide(runner.supervisor())
                                  ? sweeper.SideBySide()
                                  : sweeper.OneByOne();
  if (runner.supervisor().interrupted()) {
    Say(absl::StrFormat("interrupted at seed %d", seed));
    return Supervisor::Mirror(ending.status != 0 ? ending : Ending{kExitFailure});
  }
  if (ending.status == 0) {
    Say(absl::StrFormat("seeds %d..%d passed", request.seeds->first, request.seeds->last));
    return 0;
  }
  Say(absl::StrFormat("seed %d failed with status %d. To repeat it:\n  %s", seed, ending.status,
                      CommandFor(request, request.options.ShellWords(), seed)));
  if (StartsVirtualJob(settings) && settings.faults.has_chance() && !request.verify) {
    Shrink(runner, request, WithSeed(settings, seed), ending.status);
  }
  return ending.status;
}

}  // namespace softrvt::cli
