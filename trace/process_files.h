// The files that one process leaves in the launcher's directory: STEM.counters, and on request
// STEM.pcap and STEM.trace. Only the same build reads them, so they are no stored format.
#pragma once

#include "trace/counters.h"

namespace softrvt::trace {

inline constexpr char kCountersSuffix[] = ".counters";
inline constexpr char kCaptureSuffix[] = ".pcap";
inline constexpr char kTraceSuffix[] = ".trace";

struct CountersFile {
  uint64_t start_ns = 0;
  uint64_t pid = 0;  // 0 if the process died while it made the file
  char program[64] = {};
  Counters counters;
};

}  // namespace softrvt::trace
