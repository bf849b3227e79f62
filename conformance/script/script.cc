#include "conformance/script/script.h"

#include <algorithm>
#include <sstream>

#include "bazel/absl_strings.h"

namespace softrvt::conformance {
namespace {

constexpr std::string_view kFirstLine = "softrvt-conformance 1";
constexpr int kMaxNesting = 16;

std::string Trim(absl::string_view text) { return std::string(absl::StripAsciiWhitespace(text)); }

void Append(std::string& paragraph, const std::string& line) {
  paragraph += (paragraph.empty() ? "" : " ") + Trim(line);
}

// A line that is only a comment becomes the command "#".
Statement ParseLine(std::string place, const std::string& line) {
  if (line.starts_with('#')) return {.place = place, .text = line.substr(1), .command = "#"};
  Statement statement{.place = place, .text = Trim(line.substr(0, line.find('#')))};
  std::istringstream tokens(statement.text);
  tokens >> statement.command;
  for (std::string token; tokens >> token;) {
    const size_t equals = token.find('=');
    if (equals == std::string::npos) {
      statement.words.push_back(token);
    } else {
      statement.arguments.emplace_back(token.substr(0, equals), token.substr(equals + 1));
    }
  }
  return statement;
}

[[noreturn]] void Reject(const Statement& statement, const std::string& why) {
  throw ScriptError(statement.place + ": " + why);
}

const std::string& OnlyWord(const Statement& statement) {
  if (statement.words.size() != 1) Reject(statement, statement.command + " takes one name");
  return statement.words[0];
}

class Parser {
 public:
  Parser(const std::string& path, std::string_view text) : stem_(absl::StripSuffix(path, ".rvt")) {
    const std::vector<absl::string_view> lines = absl::StrSplit(ToAbsl(text), '\n');
    if (lines.empty() || Trim(lines[0]) != kFirstLine) {
      throw ScriptError(path + ":1: the first line must be `" + std::string(kFirstLine) +
                        "`, the only version that this release reads");
    }
    for (size_t i = 1; i < lines.size(); ++i) {
      const std::string line = Trim(lines[i]);
      if (!line.empty()) lines_.push_back(ParseLine(absl::StrCat(path, ":", i + 1), line));
    }
  }

  Script Parse(const Definitions& inherited) {
    Script script{.definitions = inherited};
    while (next_ < lines_.size()) {
      Statement statement = Take(0);
      if (statement.command == "define") {
        script.definitions[OnlyWord(statement)] = statement;
      } else if (statement.command == "case") {
        Case parsed = ParseCase(statement);
        if (std::ranges::count(script.cases, parsed.name, &Case::name)) {
          Reject(statement, "a second case of this name");
        }
        script.cases.push_back(std::move(parsed));
      } else if (statement.command != "#") {
        Reject(statement, "expected `case` or `define`, not `" + statement.command + "`");
      }
    }
    const auto definitions = std::make_shared<const Definitions>(script.definitions);
    for (Case& each : script.cases) each.definitions = definitions;
    return script;
  }

 private:
  bool NextIs(std::string_view command) const {
    return next_ < lines_.size() && lines_[next_].command == command;
  }
  bool AtSectionEnd() const { return next_ == lines_.size() || NextIs("case") || NextIs("define"); }

  Statement Take(int depth) {
    Statement statement = lines_[next_++];
    const std::string& command = statement.command;
    if (command == "end") Reject(statement, "nothing to end");
    if (command != "define" && command != "repeat" && command != "batch") return statement;
    if (depth == kMaxNesting) Reject(statement, "nested too deeply");
    while (!NextIs("end")) {
      if (AtSectionEnd()) Reject(statement, "this " + command + " has no `end`");
      Statement inner = Take(depth + 1);
      if (inner.command != "#") statement.body.push_back(std::move(inner));
    }
    ++next_;
    return statement;
  }

  Case ParseCase(const Statement& heading) {
    Case parsed{.name = stem_ + "/" + OnlyWord(heading), .place = heading.place};
    while (NextIs("#")) Append(parsed.purpose, Take(0).text);
    while (!AtSectionEnd()) {
      Statement statement = Take(0);
      if (statement.command == "checks") {
        parsed.requirements.insert(parsed.requirements.end(), statement.words.begin(),
                                   statement.words.end());
      } else if (statement.command == "standard") {
        if (statement.words.empty()) Reject(statement, "`standard` needs a citation");
        Append(parsed.citation, statement.text.substr(statement.command.size()));
      } else if (statement.command != "#") {
        parsed.statements.push_back(std::move(statement));
      }
    }
    if (parsed.requirements.empty()) Reject(heading, "the case has no `checks` line");
    if (parsed.statements.empty()) Reject(heading, "the case does nothing");
    return parsed;
  }

  std::string stem_;
  std::vector<Statement> lines_;
  size_t next_ = 0;
};

}  // namespace

Script ParseScript(const std::string& path, std::string_view text, const Definitions& inherited) {
  return Parser(path, text).Parse(inherited);
}

}  // namespace softrvt::conformance
