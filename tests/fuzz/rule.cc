// The readers of fault rules and of quantities. What they accept must survive being written out.
#include "sim/fault/rule.h"

#include "sim/fault/units.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace softrvt::sim;
  using softrvt::fuzz::Check;
  const std::string_view text = softrvt::fuzz::TextOf(data, size);
  for (const RuleScope scope : {RuleScope::kProcess, RuleScope::kSimulator}) {
    std::string error;
    const std::optional<Rule> rule = ParseRule(text, scope, error);
    Check(rule.has_value() == error.empty(), "a refusal, and nothing else, gives a reason");
    Check(!rule || ParseRule(FormatRule(*rule), scope, error) == rule, "a rule reads back");
  }
  const auto duration = ParseDuration(text);
  Check(!duration || ParseDuration(FormatDuration(*duration)) == duration, "a duration reads back");
  const auto chance = ParseProbability(text);
  Check(!chance || (*chance >= 0 && *chance <= 1), "a probability is between 0 and 1");
  Check(!chance || ParseProbability(FormatProbability(*chance)) == chance, "a chance reads back");
  const auto rate = ParseRate(text);
  Check(!rate || ParseRate(FormatRate(*rate)) == rate, "a rate reads back");
  ParseSize(text);
  ParseCount(text);
  return 0;
}
