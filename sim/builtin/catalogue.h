// Finds a scenario by the name or the path that a user gave.
#pragma once

#include <functional>

#include "sim/scenario/scenario.h"

namespace softrvt::sim {

struct NamedScenario {
  std::string name;
  std::string description;
  uint64_t default_seed = 1;
  std::function<Scenario(uint64_t seed)> for_seed;
};

// `random`, and the TOML files of this folder, which are compiled in.
std::vector<NamedScenario> BuiltInScenarios();

// A built-in name comes before a file of that name. On failure `error` says why.
std::optional<NamedScenario> OpenScenario(const std::string& name, std::string& error);

}  // namespace softrvt::sim
