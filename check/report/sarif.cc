#include "check/report/sarif.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "bazel/absl_strings.h"
#include "check/report/suppressions.h"

namespace softrvt::check {
namespace {

using Json = nlohmann::ordered_json;
namespace fs = std::filesystem;

const char* Level(Kind kind) { return IsError(kind) ? "error" : "warning"; }

Json EmptyLog() {
  Json rules = Json::array();
  for (int i = 0; i < kKinds; ++i) {
    const auto kind = static_cast<Kind>(i);
    rules.push_back({{"id", Name(kind)},
                     {"shortDescription", {{"text", Name(kind)}}},
                     {"help", {{"text", Cure(kind)}}},
                     {"defaultConfiguration", {{"level", Level(kind)}}}});
  }
  const Json run = {{"tool", {{"driver", {{"name", "softrvt"}, {"rules", rules}}}}},
                    {"results", Json::array()}};
  return {{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
          {"version", "2.1.0"},
          {"runs", Json::array({run})}};
}

// Services look for a relative path in the repository, which is where CI runs its commands.
std::string UriOf(fs::path path) {
  std::error_code ignored;
  const fs::path inside = path.lexically_relative(fs::current_path(ignored));
  if (path.is_absolute() && !inside.empty() && *inside.begin() != "..") path = inside;
  std::string uri = path.is_absolute() ? "file://" : "";
  for (const char c : path.lexically_normal().string()) {
    const bool plain = absl::ascii_isalnum(c) || std::strchr("/-._~", c) != nullptr;
    uri += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  return uri;
}

Json LocationOf(const Frame& frame) {
  Json location = Json::object();
  if (const size_t colon = frame.location.rfind(':'); colon != std::string::npos) {
    location["physicalLocation"] = {
        {"artifactLocation", {{"uri", UriOf(frame.location.substr(0, colon))}}},
        {"region", {{"startLine", std::strtol(&frame.location[colon + 1], nullptr, 10)}}}};
  } else if (!frame.module.empty()) {
    location["physicalLocation"] = {{"artifactLocation", {{"uri", UriOf(frame.module)}}},
                                    {"address", {{"relativeAddress", frame.offset}}}};
  }
  if (!frame.function.empty()) {
    location["logicalLocations"] = Json::array({{{"fullyQualifiedName", frame.function}}});
  }
  return location;
}

Json ResultOf(const Finding& finding) {
  Json result = {{"ruleId", Name(finding.kind)},
                 {"level", Level(finding.kind)},
                 {"message", {{"text", finding.message + ". " + Cure(finding.kind)}}},
                 {"locations", Json::array()},
                 {"stacks", Json::array()},
                 {"properties", {{"suppression", SuppressionFor(finding)}}}};
  for (const Stack& stack : finding.stacks) {
    Json frames = Json::array();
    for (const Frame& frame : stack.frames) {
      frames.push_back({{"location", LocationOf(frame)}, {"module", frame.module}});
    }
    result["stacks"].push_back({{"message", {{"text", stack.event}}}, {"frames", frames}});
    const Frame* caller = CallerOfVerbs(stack);
    if (caller != nullptr && (result["locations"].empty() || stack.event == "changed")) {
      result["locations"] = Json::array({LocationOf(*caller)});
    }
  }
  return result;
}

}  // namespace

bool IsSarifPath(const std::string& path) {
  return absl::AsciiStrToLower(path).ends_with(".sarif");
}

std::string AddToSarif(const std::string& path, std::span<const Finding> findings) {
  const auto failure = [&] { return "cannot write " + path + ": " + std::strerror(errno); };
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fd < 0 ? nullptr : fdopen(fd, "r+"),
                                                   std::fclose);
  if (!file || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) != 0) return failure();

  const off_t old_size = lseek(fd, 0, SEEK_END);
  std::rewind(file.get());
  Json log = old_size == 0 ? EmptyLog() : Json::parse(file.get(), nullptr, false);
  const Json::json_pointer tool("/runs/0/tool/driver/name");
  const Json::json_pointer results("/runs/0/results");
  if (!log.contains(tool) || log[tool] != "softrvt" || !log[results].is_array()) {
    return path + " exists, and is not a SARIF log of softrvt's";
  }
  for (const Finding& finding : findings) log[results].push_back(ResultOf(finding));

  // The room comes first, so that a full disk leaves the old log whole.
  const std::string text = log.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  const auto size = static_cast<off_t>(text.size());
  if ((errno = posix_fallocate(fd, 0, size)) != 0) {
    const std::string problem = failure();
    return ftruncate(fd, old_size) == 0 ? problem : failure();
  }
  return pwrite(fd, text.data(), size, 0) == size && ftruncate(fd, size) == 0 ? "" : failure();
}

}  // namespace softrvt::check
