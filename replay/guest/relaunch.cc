// In a shell that has taken `softrvt env --virtual` there is no launcher to keep a clock. Each
// program that is linked with libibverbs starts again under one, as a job of its own.
#include <algorithm>
#include <climits>

#include "replay/guest/call.h"
#include "replay/guest/calls/exec.h"
#include "replay/guest/tricks.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] void ibv_open_device();

namespace softrvt::replay {

void RelaunchIfAsked(std::span<char*> arguments, char** environment) {
  const char* const launcher = FindVariable(environment, kLauncherVariable);
  const char* const wanted = FindVariable(environment, "SOFTRVT_VIRTUAL");
  if (!launcher || !wanted || std::string_view(wanted) != "1") return;
  if (!ibv_open_device || arguments.empty()) return;
  std::array<char, PATH_MAX> program = {};
  Kernel(SYS_readlink, "/proc/self/exe", program.data(), program.size() - 1);
  const std::array<const char*, 4> start = {launcher, "run", "--", program.data()};
  auto** const line = static_cast<const char**>(
      __builtin_alloca((start.size() + arguments.size()) * sizeof(char*)));
  *std::ranges::copy(arguments.subspan(1), std::ranges::copy(start, line).out).out = nullptr;
  Kernel(SYS_execve, launcher, line,
         environment);  // if it fails, the provider says what is missing
}

}  // namespace softrvt::replay
