#include "topology/cluster.h"

#include <algorithm>

namespace softrvt::topology {
namespace {

// Well away from 127.0.1.1, which Debian gives to the machine's own name.
constexpr uint32_t kFirstChangedSubnet = 128;
constexpr uint32_t kChangedSubnets = 127;

}  // namespace

rvt::IpAddress AddressOf(const Place& place) {
  const uint32_t subnet =
      place.gid_changes == 0 ? 0 : kFirstChangedSubnet + (place.gid_changes - 1) % kChangedSubnets;
  return rvt::IpAddress::V4(127, place.host, subnet, place.device + 1);
}

std::optional<Place> PlaceOf(const rvt::IpAddress& address) {
  const uint32_t subnet = address.bytes[14];
  const Place place = {.host = address.bytes[13],
                       .device = address.bytes[15] - 1U,
                       .gid_changes = subnet == 0 ? 0 : subnet - kFirstChangedSubnet + 1};
  const bool fits = place.host <= net::kLastHost && place.device < net::kMaxDevices;
  return fits && AddressOf(place) == address ? std::optional(place) : std::nullopt;
}

uint16_t LidOf(const rvt::IpAddress& address) {
  const Place place = PlaceOf(address).value_or(Place());
  return place.host * net::kMaxDevices + place.device + 1;
}

Place PlaceOfLid(uint16_t lid) {
  const uint32_t index = lid - 1U;
  return {std::min(index / net::kMaxDevices, net::kLastHost + 1), index % net::kMaxDevices};
}

std::optional<uint32_t> DeviceNamed(std::string_view name) {
  for (uint32_t device = 0; device < net::kMaxDevices; ++device) {
    if (name == DeviceName(device)) return device;
  }
  return std::nullopt;
}

}  // namespace softrvt::topology
