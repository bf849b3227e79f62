// Scenarios as TOML.
#pragma once

#include "sim/scenario/scenario.h"

namespace softrvt::sim {

inline constexpr int kScenarioVersion = 1;

// If the text is wrong, `error` is "FILE:LINE: what was expected". What is returned has no flaw.
std::optional<Scenario> ParseScenario(std::string_view text, const std::string& file,
                                      std::string& error);

// Leaves out what has its default value.
std::string FormatScenario(Scenario scenario);

}  // namespace softrvt::sim
