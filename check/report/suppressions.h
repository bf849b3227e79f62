// Lines of KIND:PATTERN, which say what findings not to report. docs/checker.md has the grammar.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/finding.h"

namespace softrvt::check {

class Suppressions {
 public:
  // These return what is wrong, with the file and line, or "".
  std::string AddFile(const std::string& path);
  std::string AddText(std::string_view text, const std::string& origin);
  // The lines for stock libraries. It is no news if they match nothing.
  void AddDefaults();

  // Its stacks must have their symbols. Every line that matches counts as used.
  bool Match(const Finding& finding);
  std::vector<std::string> Unused() const;  // "FILE:LINE: KIND:PATTERN"

 private:
  struct Line {
    std::optional<Kind> kind;  // or else any
    bool caller_only = false;
    std::string pattern;
    std::string description;
    bool used = false;
  };

  std::vector<Line> lines_;
};

// A line that matches this finding, and little else.
std::string SuppressionFor(const Finding& finding);

// The frame that called libibverbs or librdmacm, or else the innermost. Null if there is none.
const Frame* CallerOfVerbs(const Stack& stack);

extern const std::string_view kDefaultSuppressions;

}  // namespace softrvt::check
