#include "provider/log.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace softrvt::provider {
namespace {

std::atomic<bool> explain_refusals = false;

// One write, past stdio: the program's own thread may hold stderr's lock and be waiting for ours.
void Print(const char* format, va_list arguments) {
  const int saved_errno = errno;
  char line[1024] = "softrvt: ";
  size_t length = strlen(line);
  vsnprintf(line + length, sizeof line - length, format, arguments);
  length = strlen(line);
  line[length++] = '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line, length);
  errno = saved_errno;
}

}  // namespace

void Warn(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Print(format, arguments);
  va_end(arguments);
}

int Refuse(int error, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (explain_refusals) Print(format, arguments);
  va_end(arguments);
  return errno = error;
}

void Explain(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (explain_refusals) Print(format, arguments);
  va_end(arguments);
}

void ExplainRefusals(bool explain) { explain_refusals = explain; }

}  // namespace softrvt::provider
