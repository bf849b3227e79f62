#include "cli/run/fail_each.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <set>
#include <utility>

#include "bazel/absl_strings.h"
#include "check/report/report.h"
#include "check/report/symbolize.h"
#include "cli/launch/error.h"
#include "cli/run/trial.h"

namespace softrvt::cli {
namespace {

using namespace std::chrono_literals;

// Each once, with symbols, and with no host if there is only one.
std::vector<CallSite> Tidy(std::vector<CallSite> sites) {
  std::set<std::string> seen;
  std::erase_if(
      sites, [&](const CallSite& site) { return !seen.insert(FormatFailure(site.rule)).second; });
  const bool one_host = std::ranges::all_of(
      sites, [&](const CallSite& site) { return site.rule.host == sites.front().rule.host; });
  check::Finding all;
  for (const CallSite& site : sites) all.stacks.push_back({.frames = site.frames});
  check::Symbolizer().Symbolize(all);
  for (size_t i = 0; i < sites.size(); ++i) {
    sites[i].frames = std::move(all.stacks[i].frames);
    if (one_host) sites[i].rule.host.clear();
  }
  return sites;
}

// The innermost frame that is not rdma-core's own.
std::string CallerOf(const CallSite& site) {
  for (check::Frame frame : site.frames) {
    frame.module = fs::path(frame.module).filename();
    const bool is_rdma_core =
        frame.module.starts_with("libibverbs.") || frame.module.starts_with("librdmacm.") ||
        frame.function.starts_with("ibv_") || frame.function.starts_with("__ibv_");
    if (!is_rdma_core) return Describe(frame);
  }
  return "a thread of rdma-core";
}

// Empty if the run passed.
std::string VerdictOn(const Trial& trial) {
  if (!trial.crash.empty()) return "crashed: " + trial.crash;
  if (!trial.hang.empty()) return "hung: " + trial.hang;
  if (trial.checker_errors.empty()) return "";
  return "checker error: " + absl::StrJoin(trial.checker_errors, ", ");
}

std::string Quote(const std::vector<std::string>& output) {
  std::string text = output.empty() ? "" : "\n  the end of its output:";
  for (const std::string& line : output) text += "\n    | " + line;
  return text;
}

class Campaign {
 public:
  Campaign(Runner& runner, const Request& request, const topology::Settings& settings)
      : runner_(runner),
        request_(request),
        settings_(WithSeed(settings, settings.seed.value_or(0))) {
    if (settings.virtual_time) return;
    patience_ = std::exchange(request_.timeout, std::nullopt);
  }

  int Run() {
    std::optional<Trial> first = RunTrial(runner_, request_, settings_, std::nullopt, patience_);
    if (!first) return Fail(kExitFailure, "interrupted");
    if (const std::string obstacle = LearnFrom(*first); !obstacle.empty()) {
      return Fail(first->status == kExitNotFound ? kExitNotFound : kExitFailure,
                  obstacle + Quote(first->last_output));
    }
    const std::vector<CallSite> sites = Tidy(std::move(first->sites));
    Say(absl::StrFormat("the program makes its set-up and posting calls from %d call stacks",
                        sites.size()));
    size_t done = 0;
    while (done < sites.size() && Try(sites[done], absl::StrCat(done + 1, "/", sites.size())))
      ++done;

    for (const std::string& report : reports_) Say(report);
    std::string summary = absl::StrFormat("%d of %d runs were bad", reports_.size(), done);
    if (unreached_ > 0)
      absl::StrAppendFormat(&summary, "; %d did not reach their call", unreached_);
    Say(done < sites.size() ? "interrupted: " + summary : summary);
    return reports_.empty() && done == sites.size() ? 0 : kExitFailure;
  }

 private:
  // Returns why there is no use in going on, or "".
  std::string LearnFrom(Trial& first) {
    // The user has asked about error paths, and not about these.
    if (!request_.options.given().check && !first.checker_errors.empty()) {
      usual_errors_ = std::exchange(first.checker_errors, {});
      if (first.status == check::kExitErrorFound) first.status = 0;
      Say("--check finds these with no call failing, so they do not count: " +
          absl::StrJoin(usual_errors_, ", "));
    }
    if (!patience_ && !request_.timeout) {
      patience_ = 10s + std::chrono::ceil<std::chrono::seconds>(10 * first.length);
    }
    const std::string verdict = VerdictOn(first);
    if (!verdict.empty()) return "the run with no failing call was bad; " + verdict;
    if (first.status != 0) {
      return absl::StrCat("the program must succeed when no call fails, but its status was ",
                          first.status);
    }
    return first.sites.empty() ? "the program made no call that could fail" : "";
  }

  // False if the launcher is asked to stop.
  bool Try(const CallSite& site, const std::string& progress) {
    std::optional<Trial> trial = RunTrial(runner_, request_, settings_, site.rule, patience_);
    if (!trial) return false;
    for (const std::string& kind : usual_errors_) trial->checker_errors.erase(kind);
    std::string outcome = VerdictOn(*trial);
    if (!outcome.empty()) {
      reports_.push_back(outcome + Describe(site, trial->call_failed) + Quote(trial->last_output) +
                         "\n  to repeat it:\n    " + CommandToFail(site.rule));
    } else if (trial->call_failed) {
      outcome = absl::StrCat("passed, with status ", trial->status);
    } else {
      outcome = "not reached";
      ++unreached_;
    }
    Say(absl::StrFormat("[%s] %s from %s: %s", progress, site.rule.call, CallerOf(site), outcome));
    return true;
  }

  static std::string Describe(const CallSite& site, bool failed) {
    std::string text =
        absl::StrFormat("\n  %s %s with %s at:", site.rule.call,
                        failed ? "failed" : "was yet to fail", strerrorname_np(site.rule.error));
    for (size_t i = 0; i < site.frames.size(); ++i) {
      absl::StrAppend(&text, "\n    #", i, " ", check::Describe(site.frames[i]));
    }
    return text;
  }

  std::string CommandToFail(const net::Failure& rule) const {
    const std::string words = request_.options.ShellWords() +
                              (request_.options.given().check ? "" : " --check") + " --fault " +
                              ShellQuote(FormatFailure(rule));
    return CommandFor(request_, words, *settings_.seed);
  }

  Runner& runner_;
  Request request_;  // with a timeout only if that is in virtual time
  const topology::Settings settings_;
  std::optional<rvt::Duration> patience_;  // in real time
  std::set<std::string> usual_errors_;
  std::vector<std::string> reports_;
  size_t unreached_ = 0;
};

}  // namespace

std::string FindConflictWithFailEach(const Request& request, const topology::Settings& settings) {
  if (request.seeds || request.jobs > 1 || request.verify || request.pause_at) {
    return "--fail-each excludes --seeds, -j, --verify and --pause-at";
  }
  if (!settings.trace_file.empty() || !settings.pcap_file.empty() ||
      !settings.check_report_file.empty()) {
    return "--fail-each excludes --trace, --pcap and --check-report. Add them to the command that "
           "it prints for a run.";
  }
  const bool is_inside = settings.virtual_time && !StartsVirtualJob(settings);
  return is_inside ? "--fail-each belongs on the outermost `run --virtual`" : "";
}

int FailEach(Runner& runner, const Request& request, const topology::Settings& settings) {
  return Campaign(runner, request, settings).Run();
}

}  // namespace softrvt::cli
