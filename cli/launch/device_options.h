// The options that `run` and `env` share: those of topology.
#pragma once

#include <set>
#include <vector>

#include "cli/command.h"
#include "cli/launch/environment.h"

namespace softrvt::cli {

class DeviceOptions {
 public:
  void Declare(Command command);

  // Exports the options that were given over the SOFTRVT_* variables that were inherited, and
  // returns what a program will make of the two. Throws if that cannot work on this host.
  topology::Settings Apply();

  // If `settings` call for a seed and have none, picks one, exports it and says so.
  void PickSeed(topology::Settings& settings);

  // What the options alone ask for, without anything inherited.
  const topology::Settings& given() const { return given_; }
  const Variables& variables() const { return variables_; }
  // The options again, as words for a shell, but for --seed and those of the variables in
  // `without`. Each has a space before it.
  std::string ShellWords(const std::set<std::string>& without = {}) const;

 private:
  std::string Take(const topology::Setting& setting, std::string value);

  topology::Settings given_;
  Variables variables_;
  std::vector<std::pair<std::string, std::string>> shell_words_;  // each after its variable
};

inline constexpr char kSeedVariable[] = "SOFTRVT_SEED";

}  // namespace softrvt::cli
