// The scenario reader. What it accepts must survive being written out.
#include "sim/scenario/file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace softrvt::sim;
  using softrvt::fuzz::Check;
  std::string error;
  const auto scenario = ParseScenario(softrvt::fuzz::TextOf(data, size), "input", error);
  Check(scenario || error.starts_with("input:"), "an error names the file");
  if (!scenario) return 0;
  const std::string text = FormatScenario(*scenario);
  const auto again = ParseScenario(text, "output", error);
  Check(again.has_value(), error.c_str());
  Check(FormatScenario(*again) == text, "a scenario reads back");
  return 0;
}
