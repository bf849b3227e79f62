#include "cli/launch/profile.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string_view>

#include "bazel/absl_strings.h"
#include "bazel/toml.h"
#include "cli/launch/error.h"
#include "topology/adapter.h"

namespace softrvt::cli {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxFileBytes = 1 << 20;

constexpr struct {
  const char* name;
  const char* text;
} kBuiltIn[] = {
#include "cli/launch/profiles.inc"
};

std::string TextOf(const std::string& name) {
  std::string names;
  for (const auto& profile : kBuiltIn) {
    if (absl::EqualsIgnoreCase(name, profile.name)) return profile.text;
    absl::StrAppend(&names, names.empty() ? "" : ", ", profile.name);
  }
  std::string text(kMaxFileBytes + 1, '\0');
  std::ifstream file(name, std::ios::binary);
  if (file.read(text.data(), static_cast<std::streamsize>(text.size()))) errno = EFBIG;
  if (!file.eof()) {
    ThrowErrno(absl::StrCat("--profile '", name, "' is none of ", names, ", and as a file"),
               kExitUsage);
  }
  text.resize(file.gcount());
  return text;
}

class Reader {
 public:
  explicit Reader(const std::string& file) : file_(file) {}

  std::string Read(const toml::table& root) {
    const toml::node* version = root.get("version");
    if (!version) Refuse(root.source(), absl::StrCat("expected version = ", kVersion));
    if (version->value_exact<int64_t>() != kVersion) {
      Refuse(version->source(),
             absl::StrCat("version: expected the number ", kVersion, ", which this softrvt reads"));
    }
    for (const auto& [key, node] : root) {
      const std::string name = absl::AsciiStrToLower(ToAbsl(key.str()));
      if (name == "version" || name == "description") continue;
      if (!node.is_table() ||
          (name != "limits" && name != "capabilities" && name != "strictness")) {
        Refuse(key.source(),
               name + ": expected version, description, [limits], [capabilities] or [strictness]");
      }
      for (const auto& [inner, value] : *node.as_table())
        Take(name + "." + std::string(inner.str()), value);
    }
    return values_;
  }

  [[noreturn]] void Refuse(const toml::source_region& place, const std::string& message) const {
    throw Failure(kExitUsage,
                  absl::StrCat(file_, ":", std::max(place.begin.line, 1U), ": ", message));
  }

 private:
  void Take(const std::string& name, const toml::node& value) {
    const std::string assignment = name + "=" + WordOf(value).value_or("");
    const std::string problem = topology::ApplyProfileValue(assignment, adapter_);
    if (!problem.empty()) Refuse(value.source(), name + ": " + problem);
    absl::StrAppend(&values_, values_.empty() ? "" : ",", assignment);
  }

  const std::string& file_;
  topology::Adapter adapter_;
  std::string values_;
};

}  // namespace

std::string ReadProfile(const std::string& name_or_path) {
  const std::string text = TextOf(name_or_path);
  Reader reader(name_or_path);
  if (text.find('\0') != text.npos)
    reader.Refuse({}, "expected UTF-8 text, not UTF-16 or binary data");
  try {
    return reader.Read(toml::parse(text));
  } catch (const toml::parse_error& failure) {
    reader.Refuse(failure.source(), std::string(failure.description()));
  }
}

}  // namespace softrvt::cli
