// What the writer and the reader of traces agree on. docs/tracing.md describes every record.
#pragma once

#include <string_view>

namespace softrvt::trace {

inline constexpr std::string_view kFormatName = "softrvt-trace";
// Rises only when an old reader would misread a new trace. New events and keys do not count.
inline constexpr int kFormatVersion = 1;

}  // namespace softrvt::trace
