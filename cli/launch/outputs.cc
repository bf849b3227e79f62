#include "cli/launch/outputs.h"

#include "cli/launch/environment.h"
#include "cli/launch/error.h"
#include "trace/collect.h"

namespace softrvt::cli {
namespace {

check::Suppressions LoadSuppressions(const topology::Settings& settings) {
  check::Suppressions suppressions;
  if (settings.default_suppressions) suppressions.AddDefaults();
  for (const std::string& path : settings.suppression_files) {
    const std::string problem = suppressions.AddFile(path);
    if (!problem.empty()) throw Failure(kExitUsage, "--suppressions: " + problem);
  }
  return suppressions;
}

}  // namespace

bool HasOutputs(const topology::Settings& settings) {
  return !settings.stats_file.empty() || !settings.pcap_file.empty() ||
         !settings.trace_file.empty() || settings.check;
}

Outputs::Outputs(const topology::Settings& settings)
    : settings_(settings),
      report_(scratch_.path(), settings.check_report_file, LoadSuppressions(settings)) {
  if (!report_.write_error().empty()) {
    throw Failure(kExitUsage, "--check-report: " + report_.write_error());
  }
  Export({{"SOFTRVT_OUTPUT_DIRECTORY", scratch_.path()}});
}

void Outputs::Update() {
  if (settings_.check) report_.Update();
}

int Outputs::Collect(int status) {
  Update();
  if (settings_.check) status = report_.Finish(status);
  const trace::Outputs files = {settings_.stats_file, settings_.pcap_file, settings_.trace_file};
  for (const std::string& problem : trace::Collect(scratch_.path(), files)) {
    Say(problem);
    if (status == 0) status = kExitLauncherFailed;
  }
  return status;
}

}  // namespace softrvt::cli
