#include "check/report/report.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "bazel/absl_strings.h"
#include "check/report/symbolize.h"
#include "trace/json.h"
#include "trace/sink.h"

namespace softrvt::check {
namespace {

using trace::JsonObject;

constexpr int kReportVersion = 1;

template <typename Item>
std::string JsonArray(const std::vector<Item>& items, JsonObject (*convert)(const Item&)) {
  const auto append = [&](std::string* out, const Item& item) { *out += convert(item).ToString(); };
  return "[" + absl::StrJoin(items, ",", append) + "]";
}

JsonObject FrameToJson(const Frame& frame) {
  JsonObject json;
  json.Text("module", frame.module).Text("offset", Hex(frame.offset));
  if (!frame.function.empty()) json.Text("function", frame.function);
  if (!frame.location.empty()) json.Text("location", frame.location);
  return json;
}

JsonObject StackToJson(const Stack& stack) {
  return JsonObject()
      .Text("event", stack.event)
      .Json("frames", JsonArray(stack.frames, FrameToJson));
}

}  // namespace

std::string ToJson(const Finding& finding) {
  JsonObject json;
  json.Number("version", kReportVersion)
      .Text("kind", Name(finding.kind))
      .Text("severity", IsError(finding.kind) ? "error" : "warning")
      .Text("message", finding.message)
      .Number("pid", finding.pid);
  if (finding.qpn != rvt::Qpn{}) json.Number("qpn", rvt::Raw(finding.qpn));
  if (finding.work.cq_id != 0) {
    json.Number("wr_id", finding.wr_id)
        .Number("cq.id", finding.work.cq_id)
        .Number("cid", finding.work.cid);
  }
  if (finding.length != 0) json.Number("address", finding.address).Number("length", finding.length);
  json.Json("stacks", JsonArray(finding.stacks, StackToJson)).Text("cure", Cure(finding.kind));
  return json.ToString();
}

Report::Report(std::string directory, std::string json_path)
    : directory_(std::move(directory)), json_path_(std::move(json_path)) {
  AppendJson("");  // a clean run leaves an empty file
}

void Report::Update() {
  std::error_code error;
  for (std::filesystem::directory_iterator it(directory_, error), end; it != end;
       it.increment(error)) {
    const std::string path = it->path();
    if (path.ends_with(kJournalSuffix)) journals_.try_emplace(path, path);
  }
  for (auto& [path, journal] : journals_) {
    for (Finding& finding : journal.ReadNew()) Publish(std::move(finding));
  }
}

int Report::ExitStatus(int program_status) const {
  if (program_status != 0) return program_status;
  const auto has_error = [](const auto& journal) { return journal.second.has_error(); };
  if (std::ranges::any_of(journals_, has_error)) return kExitErrorFound;
  return write_failed_ ? EXIT_FAILURE : EXIT_SUCCESS;
}

void Report::Publish(Finding finding) {
  Symbolize(finding);
  std::fputs(Describe(finding).c_str(), stderr);
  AppendJson(ToJson(finding) + "\n");
}

void Report::AppendJson(std::string_view text) {
  if (json_path_.empty() || write_failed_) return;
  trace::FileSink file(json_path_, trace::FileSink::Mode::kAppend);
  file.Append(text, "");
  write_failed_ = !file.Close();
  if (write_failed_) std::fprintf(stderr, "softrvt: %s\n", file.error().c_str());
}

}  // namespace softrvt::check
