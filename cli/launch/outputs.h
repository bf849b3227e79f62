// What the launcher does with the files that the program's processes write.
#pragma once

#include "check/report/report.h"
#include "cli/launch/directories.h"
#include "topology/settings.h"

namespace softrvt::cli {

bool HasOutputs(const topology::Settings& settings);

// Serves one run of a program, which must start after the constructor has exported its folder.
class Outputs {
 public:
  explicit Outputs(const topology::Settings& settings);

  // Shows the findings so far, since a faulty program may never end.
  void Update();

  // Writes the files that the user named. Turns the program's exit status into the launcher's.
  int Collect(int status);

 private:
  const topology::Settings& settings_;
  ScratchDirectory scratch_;
  check::Report report_;
};

}  // namespace softrvt::cli
