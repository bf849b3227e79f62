#include "rvt/base/event_stream.h"

#include <cstdarg>
#include <cstdio>

namespace softrvt::rvt {
namespace {

std::string FormatList(const char* format, va_list arguments) {
  char text[400];
  std::vsnprintf(text, sizeof text, format, arguments);
  return text;
}

}  // namespace

std::string Format(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string text = FormatList(format, arguments);
  va_end(arguments);
  return text;
}

void EventStream::Report(Problem problem, const char* format, ...) const {
  if (observers_[Raw(Topic::kProblems)].empty()) return;
  va_list arguments;
  va_start(arguments, format);
  const std::string text = FormatList(format, arguments);
  va_end(arguments);
  problem.text = text;
  Emit(Topic::kProblems, [&](Observer& o) { o.OnProblem(problem); });
}

Status EventStream::Refuse(Qpn qpn, const char* format, ...) const {
  va_list arguments;
  va_start(arguments, format);
  Report({.qpn = qpn}, "%s", FormatList(format, arguments).c_str());
  va_end(arguments);
  return Status::kInvalid;
}

}  // namespace softrvt::rvt
