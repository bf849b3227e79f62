#include "conformance/suite.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "conformance/report.h"
#include "conformance/target/agent_target.h"
#include "conformance/target/engine_target.h"

namespace softrvt::conformance {
namespace {

struct BuiltInFile {
  const char* path;
  const char* text;
};

// The first is common.rvt, whose definitions every other file inherits.
constexpr BuiltInFile kBuiltInFiles[] = {
#include "conformance/cases.inc"
};

std::string ReadFile(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) throw ScriptError(path + " is a directory");
  std::ifstream file(path);
  if (!file) throw ScriptError("cannot read " + path + ": " + std::strerror(errno));
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<Case> Select(const Options& options) {
  std::vector<Case> cases = LoadCases(options.files);
  for (const std::string& pattern : options.filters) {
    if (std::ranges::none_of(cases, [&](const Case& test) { return Matches(test, pattern); })) {
      throw ScriptError("no case matches `" + pattern + "`; --list shows them all");
    }
  }
  std::erase_if(cases, [&](const Case& test) {
    return !options.filters.empty() && std::ranges::none_of(options.filters, [&](auto& pattern) {
      return Matches(test, pattern);
    });
  });
  if (cases.empty()) throw ScriptError("those files hold no case");
  return cases;
}

int RunAndReport(const std::vector<Case>& cases, const Options& options, std::ostream& out) {
  const auto target = options.agent.empty() ? MakeEngineTarget() : ConnectToAgent(options.agent);
  std::ofstream junit;
  const auto check_junit = [&] {
    if (!junit)
      throw std::runtime_error("cannot write " + options.junit + ": " + std::strerror(errno));
  };
  if (!options.junit.empty()) junit.open(options.junit);
  check_junit();

  Runner runner(*target);
  std::vector<Result> results;
  for (const Case& test : cases) {
    const auto start = std::chrono::steady_clock::now();
    results.push_back({&test, runner.Run(test), std::chrono::steady_clock::now() - start});
    PrintMismatch(results.back(), out);
  }
  PrintRequirements(results, out);
  if (junit.is_open()) {
    WriteJunit(results, junit);
    junit.close();
    check_junit();
  }
  return std::ranges::any_of(results,
                             [](auto& each) { return each.outcome.verdict == Verdict::kFailed; });
}

}  // namespace

std::vector<Case> LoadCases(const std::vector<std::string>& files) {
  const Definitions common =
      ParseScript(kBuiltInFiles[0].path, kBuiltInFiles[0].text, {}).definitions;
  std::vector<Case> cases;
  const auto add = [&](const std::string& path, std::string_view text) {
    for (Case& test : ParseScript(path, text, common).cases) cases.push_back(std::move(test));
  };
  for (const std::string& path : files) add(path, ReadFile(path));
  if (files.empty()) {
    for (const auto& [path, text] : kBuiltInFiles) add(path, text);
  }
  return cases;
}

bool Matches(const Case& test, const std::string& pattern) {
  return fnmatch(("*" + pattern + "*").c_str(), test.name.c_str(), 0) == 0 ||
         std::ranges::any_of(test.requirements, [&](const std::string& requirement) {
           return fnmatch(pattern.c_str(), requirement.c_str(), 0) == 0;
         });
}

int Conform(const Options& options, std::ostream& out, std::ostream& errors) {
  try {
    const std::vector<Case> cases = Select(options);
    if (!options.list) return RunAndReport(cases, options, out);
    PrintList(cases, out);
    return 0;
  } catch (const std::runtime_error& error) {
    errors << "softrvt: " << error.what() << "\n";
    return 2;
  }
}

}  // namespace softrvt::conformance
