// The files of a generated sysfs tree that failures change.
#pragma once

#include <string>

#include "topology/cluster.h"

namespace softrvt::topology {

std::string HexGroups(rvt::Bytes bytes);  // "0000:ffff:7f00:0001"

// False if the tree has no such device, or no longer.
bool ShowInSysfs(const std::string& root, Place place, const DeviceState& state,
                 uint32_t port_downs);

}  // namespace softrvt::topology
