#include <cstdio>
#include <memory>

#include "cli/launch/device_options.h"
#include "cli/launch/directories.h"
#include "cli/launch/error.h"
#include "cli/launch/sysfs.h"
#include "cli/subcommands.h"
#include "replay/job/job.h"

namespace softrvt::cli {
namespace {

int PrintEnvironment(DeviceOptions& options) {
  topology::Settings settings = options.Apply();
  const std::string unserved = topology::NeedsLauncher(settings);
  if (!unserved.empty()) return Fail(kExitUsage, unserved);
  Variables variables = LoaderVariables();
  variables["SYSFS_PATH"] = PrepareSysfs(settings);
  if (settings.virtual_time) {
    const std::string guest = ListableLibraryDirectory() / kReplayName;
    std::string& preload = variables["LD_PRELOAD"];
    if (preload.find(guest) == preload.npos) preload += ":" + guest;
    variables[replay::kLauncherVariable] = fs::read_symlink("/proc/self/exe");
  }
  options.PickSeed(settings);
  variables.insert(options.variables().begin(), options.variables().end());
  for (const auto& [name, value] : variables) {
    std::printf("export %s=%s\n", name.c_str(), ShellQuote(value).c_str());
  }
  if (std::fflush(stdout) != 0) ThrowErrno("cannot write the exports");
  return 0;
}

}  // namespace

void AddEnvCommand(Command program) {
  auto options = std::make_shared<DeviceOptions>();
  Command env = program.Subcommand("env", "Print the set-up of `run` as shell exports");
  options->Declare(env);
  env.Footer("Example:\n  eval \"$(softrvt env --loss 1%)\"\n  gdb ./my_program");
  env.Action([options] { return PrintEnvironment(*options); });
}

}  // namespace softrvt::cli
