// The sysfs tree in which the stock libibverbs and librdmacm find the device.
#pragma once

#include "cli/launch/directories.h"
#include "topology/settings.h"

namespace softrvt::cli {

// Both return the root of a tree with the devices of the host in `settings`, by its real path.

// This one is named after its content and never changes, so that shells can share it and keep it.
fs::path PrepareSysfs(const topology::Settings& settings);
// This one is a job's own, whose failures change it. Its name starts with `stem`.
fs::path PrepareJobSysfs(const topology::Settings& settings, const fs::path& stem);

// Names a generated file after what it stands for.
std::string Fingerprint(const std::string& text);

}  // namespace softrvt::cli
