#include "conformance/report.h"

#include <algorithm>
#include <cstring>
#include <ostream>

#include "bazel/absl_strings.h"

namespace softrvt::conformance {
namespace {

const char* Name(Verdict verdict) {
  constexpr const char* kNames[] = {"skipped", "pass", "differs", "FAIL"};
  return kNames[static_cast<int>(verdict)];
}

std::string RequirementsOf(const Case& test) { return absl::StrJoin(test.requirements, " "); }

size_t Count(const std::vector<Result>& results, Verdict verdict) {
  return std::ranges::count(results, verdict,
                            [](const Result& each) { return each.outcome.verdict; });
}

// Puts TID-99 before TID-100.
struct ByNumber {
  bool operator()(const std::string& a, const std::string& b) const {
    const auto key = [](const std::string& id) {
      return std::tuple(id.substr(0, id.find('-')), id.size(), id);
    };
    return key(a) < key(b);
  }
};

std::string Escaped(const std::string& text) {
  std::string xml;
  for (const unsigned char c : text) {
    if (c < ' ' && c != '\n') {
      xml += ' ';
    } else if (std::strchr("<>&\"", c)) {
      absl::StrAppendFormat(&xml, "&#%d;", c);
    } else {
      xml += static_cast<char>(c);
    }
  }
  return xml;
}

}  // namespace

void PrintList(const std::vector<Case>& cases, std::ostream& out) {
  for (const Case& test : cases) {
    out << test.name << "  " << RequirementsOf(test) << "\n";
    if (!test.purpose.empty()) out << "    " << test.purpose << "\n";
    if (!test.citation.empty()) out << "    Standard: " << test.citation << "\n";
  }
}

void PrintMismatch(const Result& result, std::ostream& out) {
  const Outcome& outcome = result.outcome;
  if (outcome.verdict < Verdict::kDiffers) return;
  const Case& test = *result.test;
  out << Name(outcome.verdict) << " " << test.name << " (" << RequirementsOf(test) << ")\n";
  if (!test.purpose.empty()) out << test.purpose << "\n";
  if (!test.citation.empty()) out << "Standard: " << test.citation << "\n";
  out << outcome.reason << "\n" << outcome.detail << std::endl;
}

void PrintRequirements(const std::vector<Result>& results, std::ostream& out) {
  std::map<std::string, std::vector<Result>, ByNumber> by_requirement;
  for (const Result& result : results) {
    for (const std::string& id : result.test->requirements) by_requirement[id].push_back(result);
  }
  for (const auto& [id, own] : by_requirement) {
    const Result& worst =
        *std::ranges::max_element(own, {}, [](auto& each) { return each.outcome.verdict; });
    const Verdict verdict = worst.outcome.verdict;
    out << absl::StreamFormat("%-9s%-9s%d of %d passed", id, Name(verdict),
                              Count(own, Verdict::kPassed), own.size());
    if (verdict >= Verdict::kDiffers) out << "; see " << worst.test->name;
    if (verdict == Verdict::kSkipped) out << "; " << worst.outcome.reason;
    out << "\n";
  }
  out << absl::StreamFormat("%d cases: %d passed, %d failed, %d differ, %d skipped\n",
                            results.size(), Count(results, Verdict::kPassed),
                            Count(results, Verdict::kFailed), Count(results, Verdict::kDiffers),
                            Count(results, Verdict::kSkipped));
}

// JUnit has no word for a difference, so it is a skipped case whose message starts with "differs".
void WriteJunit(const std::vector<Result>& results, std::ostream& out) {
  out << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"softrvt conform\" tests=\""
      << results.size() << "\" failures=\"" << Count(results, Verdict::kFailed) << "\" skipped=\""
      << Count(results, Verdict::kSkipped) + Count(results, Verdict::kDiffers) << "\">\n";
  for (const auto& [test, outcome, elapsed] : results) {
    out << absl::StreamFormat(R"(  <testcase classname="%s" name="%s" time="%.3f">)",
                              Escaped(RequirementsOf(*test)), Escaped(test->name), elapsed.count());
    if (outcome.verdict != Verdict::kPassed) {
      const char* element = outcome.verdict == Verdict::kFailed ? "failure" : "skipped";
      out << "<" << element << " message=\""
          << (outcome.verdict == Verdict::kDiffers ? "differs: " : "") << Escaped(outcome.reason)
          << "\">" << Escaped(outcome.detail) << "</" << element << ">";
    }
    out << "</testcase>\n";
  }
  out << "</testsuite>\n";
}

}  // namespace softrvt::conformance
