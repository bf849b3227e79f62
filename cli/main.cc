#include "cli/subcommands.h"

namespace softrvt::cli {
namespace {

void AddSubcommands(Command program) {
  AddRunCommand(program);
  AddEnvCommand(program);
  AddWaitsCommand(program);
  AddInjectCommand(program);
  AddSimCommand(program);
  AddExploreCommand(program);
  AddTraceCommand(program);
  AddConformCommand(program);
  AddDoctorCommand(program);
}

}  // namespace
}  // namespace softrvt::cli

int main(int argc, char** argv) {
  return softrvt::cli::Command::Main(argc, argv, softrvt::cli::AddSubcommands);
}
