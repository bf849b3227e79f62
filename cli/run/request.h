// What `softrvt run` was asked to do.
#pragma once

#include <optional>

#include "cli/launch/child.h"
#include "cli/launch/device_options.h"
#include "net/fault/units.h"

namespace softrvt::cli {

struct Request {
  DeviceOptions options;
  std::optional<net::Range> seeds;
  uint64_t jobs = 1;
  std::optional<rvt::Duration> timeout;
  std::optional<rvt::Duration> pause_at;
  bool verify = false;
  bool fail_each = false;
  bool isolate = false;
  ProgramLine program;
};

// The command for a shell that repeats one run, with `option_words` for the device's options.
std::string CommandFor(const Request& request, const std::string& option_words, uint64_t seed);

}  // namespace softrvt::cli
