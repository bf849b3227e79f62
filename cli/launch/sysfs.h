// The sysfs tree in which the stock libibverbs and librdmacm find the device.
#pragma once

#include <optional>

#include "cli/launch/directories.h"
#include "rvt/types.h"

namespace softrvt::cli {

// Returns the root of the tree for a device at `address`, or on loopback. A tree is named after its
// content and never changes, so runs share it, and it stays for programs that outlive the launcher.
fs::path PrepareSysfs(const std::optional<rvt::IpAddress>& address);

// Names a generated file after what it stands for.
std::string Fingerprint(const std::string& text);

}  // namespace softrvt::cli
