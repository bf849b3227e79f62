#include "cli/run/shrink.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <ctime>
#include <map>
#include <set>
#include <tuple>

#include "bazel/absl_strings.h"
#include "cli/launch/directories.h"
#include "trace/view/reader.h"

namespace softrvt::cli {
namespace {

using Rules = std::vector<std::string>;
using Clock = std::chrono::steady_clock;

const std::set<std::string> kRandomFaults = {"SOFTRVT_CORRUPT", "SOFTRVT_DUP", "SOFTRVT_LOSS",
                                             "SOFTRVT_REORDER"};
constexpr int kMostTrials = 200;
constexpr auto kPatience = std::chrono::seconds(60);
constexpr size_t kMostRules = 8;  // more would be no easier to understand than a seed

// One random fault, as a rule. A rule counts packets, and some of those were sent only because of
// other faults.
struct Suspect {
  std::string among_all;
  std::string alone;
};

std::string RuleFor(const trace::Event& fault, uint64_t place) {
  std::string error;
  const std::string text = absl::StrFormat("%s %d %s", fault.outcome, place, fault.kind);
  const std::optional<net::Rule> rule = net::ParseRule(text, net::RuleScope::kProcess, error);
  return rule ? FormatRule(*rule) : "";
}

std::vector<Suspect> FindSuspects(const trace::Trace& trace) {
  struct Count {
    uint64_t all = 0, first_time = 0;
  };
  using Packet = std::tuple<std::string_view, std::string_view, uint32_t, std::optional<uint32_t>,
                            std::optional<uint32_t>, uint32_t>;
  std::map<std::pair<std::string_view, std::string_view>, Count> sent;
  std::map<Packet, Count> places;
  std::vector<Suspect> suspects;
  for (const trace::Event& event : trace.events) {
    const Packet packet = {event.host, event.kind,       event.to_qp,
                           event.psn,  event.generation, event.sequence};
    if (event.type == trace::EventType::kSend && !event.farewell) {
      Count& count = sent[{event.host, event.kind}];
      ++count.all;
      count.first_time += !event.retransmit;
      places[packet] = count;
    } else if (event.type == trace::EventType::kFault) {
      const Suspect suspect = {RuleFor(event, places[packet].all),
                               RuleFor(event, places[packet].first_time)};
      if (!suspect.among_all.empty() && !suspect.alone.empty()) suspects.push_back(suspect);
    }
  }
  return suspects;
}

// A trial may compute for ever, which no limit on virtual time would end.
void KillSelfAfter(Clock::duration limit) {
  sigevent event = {.sigev_signo = SIGKILL, .sigev_notify = SIGEV_SIGNAL};
  const itimerspec setting = {.it_value = {std::chrono::ceil<std::chrono::seconds>(limit).count()}};
  timer_t timer = {};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
    timer_settime(timer, 0, &setting, nullptr);
}

class Shrinker {
 public:
  Shrinker(Runner& runner, const Request& request, const topology::Settings& settings, int status)
      : runner_(runner), request_(request), settings_(WithoutFiles(settings)), status_(status) {}

  std::optional<Rules> Run() {
    const std::optional<Rules> rules = Search();
    if (!rules || !timeout_is_ours_ || status_ != replay::kExitDeadlock) return rules;
    request_.timeout.reset();
    trials_ = 0;
    deadline_ = Clock::now() + kPatience;
    return StatusWith(*rules) == status_ ? rules : std::nullopt;
  }

 private:
  std::optional<Rules> Search() {
    const std::vector<Suspect> suspects = Investigate();
    if (FailsWith({})) return Rules();
    // The last faults before a failure are the likeliest.
    constexpr size_t kMostSingles = 40;
    for (size_t i = 0; i < std::min(suspects.size(), kMostSingles); ++i) {
      const Rules single = {suspects[suspects.size() - 1 - i].alone};
      if (FailsWith(single)) return single;
    }
    for (const auto form : {&Suspect::among_all, &Suspect::alone}) {
      Rules rules;
      for (const Suspect& suspect : suspects) {
        if (std::ranges::count(rules, suspect.*form) == 0) rules.push_back(suspect.*form);
      }
      if (!FailsWith(rules)) continue;
      Minimize(rules);
      if (rules.size() <= kMostRules) return rules;
    }
    return std::nullopt;
  }

  // The exit status, or nothing if there is no time for it.
  std::optional<int> Try(const std::function<int()>& run) {
    if (++trials_ > kMostTrials || Clock::now() > deadline_) return std::nullopt;
    const pid_t child = StartAside([&] { return KillSelfAfter(kPatience), run(); });
    std::optional<Finished> finished;
    do {
      finished = AwaitAside(runner_.supervisor());
    } while (finished && finished->pid != child);
    if (!finished) trials_ = kMostTrials;
    return finished ? std::optional(finished->status) : std::nullopt;
  }

  std::vector<Suspect> Investigate() {
    const ScratchDirectory scratch;
    topology::Settings traced = settings_;
    traced.trace_file = scratch.path() / "trace";
    const std::optional<int> status = Try([&] {
      Export({{"SOFTRVT_TRACE", traced.trace_file}});
      return runner_.Run(request_, traced).status;
    });
    trace::Reader reader;
    if (status != status_ || !reader.ReadFile(traced.trace_file).empty()) return {};
    // With other faults the job may never end.
    const auto& events = reader.trace().events;
    const rvt::Duration length(events.empty() ? 0 : events.back().time);
    if (timeout_is_ours_) request_.timeout = 2 * length + std::chrono::minutes(10);
    return FindSuspects(reader.trace());
  }

  std::optional<int> StatusWith(const Rules& rules) {
    return Try([&] {
      for (const std::string& variable : kRandomFaults) unsetenv(variable.c_str());
      Rules all = rules;
      if (const char* given = std::getenv("SOFTRVT_FAULT")) all.insert(all.begin(), given);
      if (!all.empty()) Export({{"SOFTRVT_FAULT", absl::StrJoin(all, "\n")}});
      return runner_.Run(request_, settings_).status;
    });
  }

  // A job that polls in vain reaches our timeout long before it is judged to be stuck. Run checks
  // the last word on those.
  bool FailsWith(const Rules& rules) {
    if (!tried_.insert(rules).second) return false;
    const std::optional<int> status = StatusWith(rules);
    return status == status_ ||
           (timeout_is_ours_ && status == replay::kExitTimeout && status_ == replay::kExitDeadlock);
  }

  // Drops ever shorter runs of rules, for as long as the job still fails.
  void Minimize(Rules& rules) {
    for (size_t length = rules.size() / 2; length > 0; length /= 2) {
      for (size_t start = 0; start < rules.size();) {
        Rules fewer = rules;
        const auto first = fewer.begin() + static_cast<ptrdiff_t>(start);
        fewer.erase(first, first + static_cast<ptrdiff_t>(std::min(length, rules.size() - start)));
        FailsWith(fewer) ? void(rules = fewer) : void(start += length);
      }
    }
  }

  Runner& runner_;
  Request request_;
  const topology::Settings settings_;
  const int status_;
  const bool timeout_is_ours_ = !request_.timeout;
  Clock::time_point deadline_ = Clock::now() + kPatience;
  std::set<Rules> tried_;
  int trials_ = 0;
};

}  // namespace

void Shrink(Runner& runner, const Request& request, const topology::Settings& settings,
            int status) {
  const std::optional<Rules> rules = Shrinker(runner, request, settings, status).Run();
  if (!rules) return Say("no short list of --fault rules was found that fails in the same way");
  std::string words = request.options.ShellWords(kRandomFaults);
  for (const std::string& rule : *rules) words += " --fault " + ShellQuote(rule);
  Say(absl::StrFormat(
      "it also fails with status %d %s:\n  %s", status,
      rules->empty() ? "with no random faults" : "with aimed faults for the random ones",
      CommandFor(request, words, *settings.seed)));
}

}  // namespace softrvt::cli
