#include <cstdio>

#include "cli/doctor/checks.h"
#include "cli/subcommands.h"

namespace softrvt::cli {
namespace {

using Verdict = Diagnosis::Verdict;

Diagnosis Diagnose(const Check& check) {
  try {
    return check.run();
  } catch (const std::runtime_error& error) {
    return {Verdict::kFailed, error.what()};
  }
}

int Examine() {
  constexpr const char* kVerdicts[] = {"ok", "warning", "FAILED"};
  int status = 0;
  for (const Check& check : AllChecks()) {
    const auto [verdict, finding, remedy] = Diagnose(check);
    std::printf("%-8s%-16s%s\n", kVerdicts[static_cast<int>(verdict)], check.subject,
                finding.c_str());
    if (!remedy.empty()) std::printf("%-8s%-16s%s\n", "", "  to mend it:", remedy.c_str());
    std::fflush(stdout);
    if (verdict == Verdict::kFailed) status = kExitFailure;
  }
  return status;
}

}  // namespace

void AddDoctorCommand(Command program) {
  program.Subcommand("doctor", "Check this installation and host, and say what to mend")
      .Action(Examine);
}

}  // namespace softrvt::cli
