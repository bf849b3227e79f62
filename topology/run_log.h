// What the processes of one run tell --fail-each: a file of JSON lines, each with an "event" and a
// "pid". Only the same build reads it, so it is no stored format.
//
//   process   has a device, and is called "program"
//   call      made a "call" to a "device" of its "host" from a new "stack", with these "frames"
//   failure   had the run's call fail
//   death     was ended by a "signal" that nobody sends as a request to stop
//
// The shim shares this, so it needs nothing but libc.
#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace softrvt::topology {

inline constexpr char kRunLogVariable[] = "SOFTRVT_RUN_LOG";

inline void AppendToRunLog(const char* path, std::string_view line) {
  const int saved_errno = errno;
  if (const int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC); fd >= 0) {
    [[maybe_unused]] const ssize_t written = write(fd, line.data(), line.size());
    close(fd);
  }
  errno = saved_errno;
}

// For whoever reaps a process. Only that one learns how it ended, and a script may not pass it on.
inline void LogIfKilled(pid_t pid, int wait_status) {
  if (pid <= 0 || !WIFSIGNALED(wait_status)) return;
  const int number = WTERMSIG(wait_status);
  if (number == SIGHUP || number == SIGINT || number == SIGKILL || number == SIGTERM) return;
  const char* const path = secure_getenv(kRunLogVariable);
  if (!path) return;
  char line[64];
  snprintf(line, sizeof line, "{\"event\":\"death\",\"pid\":%d,\"signal\":%d}\n", pid, number);
  AppendToRunLog(path, line);
}

}  // namespace softrvt::topology
