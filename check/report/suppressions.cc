#include "check/report/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "bazel/absl_strings.h"

namespace softrvt::check {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

std::string Trim(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }
std::string FileOf(const Frame& frame) {
  return frame.location.substr(0, frame.location.rfind(':'));
}

// A path matches as a whole, or from any of its slashes on.
bool MatchesPath(const std::string& pattern, const std::string& path) {
  for (size_t start = 0; start < path.size();
       start = std::min(path.find('/', start), path.size()) + 1) {
    if (fnmatch(pattern.c_str(), &path[start], 0) == 0) return true;
  }
  return false;
}

bool Matches(const std::string& pattern, const Frame& frame) {
  return (!frame.function.empty() && fnmatch(pattern.c_str(), frame.function.c_str(), 0) == 0) ||
         MatchesPath(pattern, frame.module) || MatchesPath(pattern, frame.location) ||
         MatchesPath(pattern, FileOf(frame));
}

bool IsInVerbs(const Frame& frame) {
  const std::string library = BaseName(frame.module);
  const std::string file = BaseName(FileOf(frame));
  return library.starts_with("libibverbs") || library.starts_with("librdmacm") ||
         file == "verbs.h" || file == "rdma_verbs.h" || frame.function.starts_with("ibv_");
}

// A glob that matches this text, and survives being a line of a file.
std::string Literal(const std::string& text) {
  std::string glob;
  for (const char c : text) {
    if (std::strchr("*?[\\^", c) != nullptr) glob += '\\';
    glob += c == '#' || static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return glob;
}

}  // namespace

std::string Suppressions::AddFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text(kMaxFileBytes + 1, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get())) {
    return absl::StrFormat("cannot read %s: %s", path, std::strerror(errno));
  }
  if (text.size() > kMaxFileBytes) return path + " is larger than 1 MiB";
  if (text.find('\0') != text.npos) return path + " is not UTF-8 text; it may be UTF-16";
  return AddText(text, path);
}

std::string Suppressions::AddText(std::string_view text, const std::string& origin) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  for (int number = 1; !text.empty(); ++number) {
    std::string_view whole = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(whole.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : !text.empty());
    if (whole.starts_with(kByteOrderMark)) whole.remove_prefix(kByteOrderMark.size());
    const std::string words = Trim(whole.substr(0, whole.find('#')));
    if (words.empty()) continue;

    const std::string place = absl::StrFormat("%s:%d: ", origin, number);
    const size_t colon = words.find(':');
    Line line{.pattern = colon == words.npos ? "" : Trim(words.substr(colon + 1)),
              .description = place + words};
    line.caller_only = line.pattern.starts_with('^');
    if (line.caller_only) line.pattern = Trim(line.pattern.substr(1));
    if (line.pattern.empty()) return place + "expected KIND:PATTERN, such as leak:my_function";
    const std::string kind = absl::AsciiStrToLower(Trim(words.substr(0, colon)));
    line.kind = KindNamed(kind);
    if (!line.kind && kind != "*") {
      return absl::StrFormat("%s'%s' is not * or one of %s", place, kind, KindNames());
    }
    lines_.push_back(std::move(line));
  }
  return "";
}

void Suppressions::AddDefaults() {
  const size_t first = lines_.size();
  AddText(kDefaultSuppressions, "");
  for (size_t i = first; i < lines_.size(); ++i) lines_[i].used = true;
}

bool Suppressions::Match(const Finding& finding) {
  bool matched = false;
  for (Line& line : lines_) {
    if (line.kind && line.kind != finding.kind) continue;
    const auto has_it = [&](const Frame& frame) { return Matches(line.pattern, frame); };
    bool found = line.pattern == "*";
    for (const Stack& stack : finding.stacks) {
      const Frame* caller = CallerOfVerbs(stack);
      found |= line.caller_only ? caller != nullptr && has_it(*caller)
                                : std::ranges::any_of(stack.frames, has_it);
    }
    line.used |= found;
    matched |= found;
  }
  return matched;
}

std::vector<std::string> Suppressions::Unused() const {
  std::vector<std::string> unused;
  for (const Line& line : lines_) {
    if (!line.used) unused.push_back(line.description);
  }
  return unused;
}

const Frame* CallerOfVerbs(const Stack& stack) {
  if (stack.frames.empty()) return nullptr;
  const auto caller = std::ranges::find_if_not(stack.frames, IsInVerbs);
  return caller != stack.frames.end() ? &*caller : &stack.frames.front();
}

std::string SuppressionFor(const Finding& finding) {
  const Frame* caller = finding.stacks.empty() ? nullptr : CallerOfVerbs(finding.stacks.front());
  std::string name;
  if (caller != nullptr) {
    name = caller->function.empty() ? BaseName(caller->module) : caller->function;
    // That may be all the name that a lambda has.
    if (name == "operator()" && !caller->location.empty()) name = BaseName(caller->location);
  }
  return absl::StrFormat("%s:%s", Name(finding.kind), name.empty() ? "*" : Literal(name));
}

}  // namespace softrvt::check
