#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

#include "bazel/absl_strings.h"
#include "cli/subcommands.h"
#include "net/fault/units.h"
#include "trace/view/ladder.h"
#include "trace/view/reader.h"

namespace softrvt::cli {
namespace {

struct TraceOptions {
  std::vector<std::string> files;
  std::string html_file;
  std::string host;
  trace::LadderOptions ladder;
};

std::string ParseCid(std::string_view text, std::optional<trace::WorkFilter>& filter) {
  const size_t colon = text.find(':');
  const auto cid = net::ParseCount(text.substr(colon + 1));
  const auto cq_id = colon == text.npos ? std::nullopt : net::ParseCount(text.substr(0, colon));
  if (!cid || (colon != text.npos && !cq_id)) return "a cid such as 7, or a cq.id and a cid as 1:7";
  filter = {.cid = *cid, .cq_id = cq_id};
  return "";
}

int WriteHtml(const trace::Ladder& ladder, const TraceOptions& options) {
  std::vector<std::string> names;
  for (const std::filesystem::path file : options.files) {
    std::error_code ignored;
    if (equivalent(file, options.html_file, ignored)) {
      return Fail(kExitUsage, "--html would overwrite the trace " + file.string());
    }
    names.push_back(file.filename());
  }
  std::ofstream out(options.html_file);
  if (out) trace::PrintHtml(ladder, absl::StrJoin(names, ", "), out);
  if (out.flush()) return 0;
  return Fail(kExitFailure, "cannot write " + options.html_file + ": " + std::strerror(errno));
}

int ShowTrace(TraceOptions options) {
  std::optional<trace::WorkFilter>& follow = options.ladder.follow;
  if (!options.host.empty() && !follow) return Fail(kExitUsage, "--host needs --cid");
  if (follow) follow->host = options.host;

  trace::Reader reader;
  for (const std::string& file : options.files) {
    const std::string error = reader.ReadFile(file);
    if (!error.empty()) return Fail(kExitUsage, error);
  }
  for (const std::string& warning : reader.warnings()) Fail(0, warning);

  const trace::Ladder ladder = BuildLadder(reader.trace(), options.ladder);
  if (follow) {
    const auto matches = std::ranges::count_if(
        ladder.works, [&](const trace::Work& work) { return follow->Matches(work); });
    if (matches == 0) return Fail(kExitFailure, "no work request in the trace matches --cid");
    if (matches > 1) {
      Fail(0, std::to_string(matches) + " work requests match; --cid CQ:CID and --host pick one");
    }
  }
  if (!options.html_file.empty()) return WriteHtml(ladder, options);
  PrintText(ladder, std::cout);
  return std::cout.flush() ? 0 : Fail(kExitFailure, "cannot write the ladder");
}

}  // namespace

void AddTraceCommand(Command program) {
  auto options = std::make_shared<TraceOptions>();
  Command command = program.Subcommand("trace", "Show traces as a ladder diagram");
  command.Positional("FILE", "Traces from `sim --trace` or `run --trace`", Append(&options->files),
                     Times::kAtLeastOnce);
  command.Option(
      "--cid", "[CQ:]CID", "Follow one work request",
      [options](const std::string& text) { return ParseCid(text, options->ladder.follow); });
  command.Option("--host", "NAME", "The host that posted it", Store(&options->host));
  command.Flag("--every-packet", "Give each packet a row, rather than each run of them",
               &options->ladder.every_packet);
  command.Option("--html", "OUT", "Write one self-contained page instead",
                 Store(&options->html_file));
  command.Action([options] { return ShowTrace(*options); });
}

}  // namespace softrvt::cli
