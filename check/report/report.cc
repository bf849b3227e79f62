#include "check/report/report.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "bazel/absl_strings.h"
#include "check/report/sarif.h"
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

std::string Count(int count, const char* noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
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
  json.Text("suppression", SuppressionFor(finding));
  if (const std::optional<WatchedByte> byte = ByteToWatch(finding)) json.Text("watch", Text(*byte));
  return json.ToString();
}

Report::Report(std::string directory, std::string path, Suppressions suppressions)
    : directory_(std::move(directory)),
      path_(std::move(path)),
      suppressions_(std::move(suppressions)) {
  Write({});  // a clean run leaves a file too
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

int Report::Finish(int program_status) const {
  for (const std::string& line : suppressions_.Unused()) {
    absl::FPrintF(stderr, "softrvt: this suppression matched nothing: %s\n", line);
  }
  int errors = 0;
  int warnings = 0;
  std::vector<std::string> kinds;
  for (int i = 0; i < kKinds; ++i) {
    const auto kind = static_cast<Kind>(i);
    (IsError(kind) ? errors : warnings) += counts_[i];
    if (counts_[i] > 0) kinds.push_back(absl::StrFormat("%d %s", counts_[i], Name(kind)));
  }
  std::string count = "nothing";
  if (!kinds.empty()) {
    count = absl::StrFormat("%s and %s: %s", Count(errors, "error"), Count(warnings, "warning"),
                            absl::StrJoin(kinds, ", "));
  }
  if (suppressed_ > 0) absl::StrAppendFormat(&count, " (%d suppressed)", suppressed_);
  if (errors + warnings + suppressed_ > 0)
    absl::FPrintF(stderr, "softrvt: --check found %s\n", count);
  if (program_status != 0) return program_status;
  const auto lost_error = [](const auto& journal) { return journal.second.lost_error(); };
  if (errors > 0 || std::ranges::any_of(journals_, lost_error)) return kExitErrorFound;
  return write_error_.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

void Report::Publish(Finding finding) {
  symbolizer_.Symbolize(finding);
  if (suppressions_.Match(finding)) {
    ++suppressed_;
    return;
  }
  ++counts_[rvt::Raw(finding.kind)];
  absl::FPrintF(stderr, "%s  to suppress it: %s\n", Describe(finding), SuppressionFor(finding));
  if (!write_error_.empty()) return;
  Write({&finding, 1});
  if (!write_error_.empty()) absl::FPrintF(stderr, "softrvt: %s\n", write_error_);
}

void Report::Write(std::span<const Finding> findings) {
  if (IsSarifPath(path_)) {
    write_error_ = AddToSarif(path_, findings);
  } else if (!path_.empty()) {
    trace::FileSink file(path_, trace::FileSink::Mode::kAppend);
    for (const Finding& finding : findings) file.Append(ToJson(finding) + "\n", "");
    if (!file.Close()) write_error_ = file.error();
  }
}

}  // namespace softrvt::check
