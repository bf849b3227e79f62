#pragma once

#include <cerrno>
#include <cstring>
#include <string>

#include "cli/command.h"

namespace softrvt::cli {

// The statuses of env(1) and timeout(1), which programs seldom use for themselves.
inline constexpr int kExitLauncherFailed = 125;
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;

[[noreturn]] inline void ThrowErrno(const std::string& what, int status = kExitLauncherFailed) {
  throw Failure(status, what + ": " + std::strerror(errno));
}

}  // namespace softrvt::cli
