#include "bazel/absl_strings.h"
#include "net/fault/units.h"
#include "sim/scenario/fields.h"
#include "sim/scenario/file.h"

namespace softrvt::sim {
namespace {

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&quoted, "\\u%04x", c);
    } else {
      quoted.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
    }
  }
  return quoted + '"';
}

std::string Literal(const Field& field) {
  Field::Words words = field.get();
  for (std::string& word : words) {
    const bool fits_an_integer = net::ParseCount(word).value_or(UINT64_MAX) <= INT64_MAX;
    if (field.is_text || !(fits_an_integer || word == "true" || word == "false"))
      word = Quoted(word);
  }
  return words.size() == 1 ? words[0] : "[" + absl::StrJoin(words, ", ") + "]";
}

template <typename Spec>
std::string Keys(Spec& spec) {
  Spec plain;
  const std::vector<Field> defaults = FieldsOf(plain);
  const std::vector<Field> fields = FieldsOf(spec);
  std::string text;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].required && fields[i].get() == defaults[i].get()) continue;
    absl::StrAppend(&text, fields[i].key, " = ", Literal(fields[i]), "\n");
  }
  return text;
}

template <typename Spec>
std::string Body(Spec& spec) {
  return Keys(spec);
}

std::string Body(HostSpec& host) {
  const std::string tid = Keys(host.tid);
  return Keys(host) + (tid.empty() ? "" : "[host.tid]\n" + tid);
}

std::string Body(net::FaultPlan& faults) {
  std::string rules;
  for (const net::Rule& rule : faults.rules) rules += "  " + Quoted(net::FormatRule(rule)) + ",\n";
  for (const net::Failure& failure : faults.failures) {
    rules += "  " + Quoted(net::FormatFailure(failure)) + ",\n";
  }
  return Keys(faults) + (rules.empty() ? "" : "rules = [\n" + rules + "]\n");
}

}  // namespace

std::string FormatScenario(Scenario scenario) {
  std::string text = "version = " + std::to_string(kScenarioVersion) + "\n" + Keys(scenario);
  ForEachTable(scenario, [&](const std::string& name, auto& specs) {
    for (auto& spec : specs) text += "\n[[" + name + "]]\n" + Body(spec);
  });
  const std::string faults = Body(scenario.faults);
  return faults.empty() ? text : text + "\n[faults]\n" + faults;
}

}  // namespace softrvt::sim
