// The text of conformance cases, parsed but not interpreted. docs/conformance.md has the grammar.
#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace softrvt::conformance {

// The script is at fault, not the device.
struct ScriptError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Statement {
  std::string place;  // "rc/retry.rvt:12"
  std::string text;
  std::string command;
  std::vector<std::string> words;
  std::vector<std::pair<std::string, std::string>> arguments;  // name=value, in order
  std::vector<Statement> body;                                 // up to the matching `end`
};

using Definitions = std::map<std::string, Statement>;

struct Case {
  std::string name;  // "rc/retry/resumes-in-mid-message"
  std::string place;
  std::string purpose;  // the comment under its name
  std::vector<std::string> requirements;
  std::string citation;  // why it is standard; empty if it is not
  std::vector<Statement> statements;
  std::shared_ptr<const Definitions> definitions;
};

struct Script {
  std::vector<Case> cases;
  Definitions definitions;  // the inherited ones and its own
};

// Throws ScriptError, with the file and line.
Script ParseScript(const std::string& path, std::string_view text, const Definitions& inherited);

}  // namespace softrvt::conformance
