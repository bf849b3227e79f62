// The cluster that one machine holds: hosts, their devices, and the loopback address of each.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/fault/failure.h"
#include "rvt/types.h"

namespace softrvt::topology {

struct Place {
  uint32_t host = 0;
  uint32_t device = 0;
  uint32_t gid_changes = 0;
  friend bool operator==(const Place&, const Place&) = default;
};

// 127.H.0.(D+1). Each change of GID moves the third byte, within 128 to 254.
rvt::IpAddress AddressOf(const Place& place);
std::optional<Place> PlaceOf(const rvt::IpAddress& address);  // empty if no device can have it

// On an InfiniBand link layer: 16 H + D + 1, which a change of GID leaves alone.
uint16_t LidOf(const rvt::IpAddress& address);
Place PlaceOfLid(uint16_t lid);  // on a host that cannot exist, if no device can have it

using net::DeviceName;
std::optional<uint32_t> DeviceNamed(std::string_view name);

// What failures have done to a device.
struct DeviceState {
  bool port_down = false;
  bool removed = false;
  uint32_t gid_changes = 0;

  bool carries_packets() const { return !port_down && !removed; }
  friend bool operator==(const DeviceState&, const DeviceState&) = default;
};

}  // namespace softrvt::topology
