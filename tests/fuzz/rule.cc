// The readers of fault rules and of quantities. What they accept must survive being written out.
#include "net/fault/rule.h"

#include "net/fault/failure.h"
#include "net/fault/plan.h"
#include "net/fault/units.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace net = softrvt::net;
  using softrvt::fuzz::Check;
  const std::string_view text = softrvt::fuzz::TextOf(data, size);
  for (const net::RuleScope scope : {net::RuleScope::kProcess, net::RuleScope::kSimulator}) {
    std::string error;
    net::FaultPlan plan, again;
    const bool accepted = net::ParseFault(text, scope, plan, error);
    Check(accepted == error.empty(), "a refusal, and nothing else, gives a reason");
    for (const net::Rule& rule : plan.rules) net::ParseFault(FormatRule(rule), scope, again, error);
    for (const net::Failure& failure : plan.failures) {
      net::ParseFault(FormatFailure(failure), scope, again, error);
    }
    Check(again.rules == plan.rules && again.failures == plan.failures, "a rule reads back");
  }
  const auto duration = net::ParseDuration(text);
  Check(!duration || net::ParseDuration(net::FormatDuration(*duration)) == duration,
        "a duration reads back");
  const auto chance = net::ParseProbability(text);
  Check(!chance || (*chance >= 0 && *chance <= 1), "a probability is between 0 and 1");
  Check(!chance || net::ParseProbability(net::FormatProbability(*chance)) == chance,
        "a chance reads back");
  const auto rate = net::ParseRate(text);
  Check(!rate || net::ParseRate(net::FormatRate(*rate)) == rate, "a rate reads back");
  net::ParseSize(text);
  net::ParseCount(text);
  return 0;
}
