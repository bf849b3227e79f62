// Each subcommand lives in a file of its own. main.cc lists them in the order of --help.
#pragma once

#include "cli/command.h"

namespace softrvt::cli {

void AddRunCommand(Command program);

void AddEnvCommand(Command program);

void AddWaitsCommand(Command program);
void AddInjectCommand(Command program);

void AddSimCommand(Command program);

void AddExploreCommand(Command program);

void AddTraceCommand(Command program);

void AddConformCommand(Command program);

void AddDoctorCommand(Command program);

}  // namespace softrvt::cli
