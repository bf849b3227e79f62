// What `sim` and `explore` share: the choice of a scenario, and the fate of a failure.
#pragma once

#include "cli/command.h"
#include "sim/builtin/catalogue.h"
#include "topology/settings.h"
#include "trace/json.h"

namespace softrvt::cli {

class SimulationOptions {
 public:
  void Declare(Command command, Times scenario_times);

  // The scenario, with the faults of the command line added. Throws if there is none such.
  sim::NamedScenario Open() const;

  std::optional<uint64_t> seed() const { return seed_; }
  rvt::Mutant mutant() const { return mutant_ ? mutant_->mutant : rvt::Mutant::kNone; }
  unsigned jobs() const;
  bool json() const { return json_; }

  // Prints a result, as `text` or as `members`. Before that it shrinks and saves `failing`, if
  // that is not null. Returns the exit status.
  int Conclude(std::string text, const trace::JsonObject& members,
               const sim::Scenario* failing) const;

 private:
  std::string TakeMutant(const std::string& name);
  std::string Save(const std::string& text) const;

  std::string scenario_ = "random";
  std::optional<uint64_t> seed_;
  const rvt::MutantInfo* mutant_ = nullptr;
  std::vector<std::pair<const topology::Setting*, std::string>> shared_settings_;  // as typed
  net::FaultPlan added_faults_;
  uint64_t jobs_ = 0;
  std::string save_;
  bool no_shrink_ = false;
  bool json_ = false;
};

}  // namespace softrvt::cli
