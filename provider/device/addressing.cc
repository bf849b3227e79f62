#include "provider/device/addressing.h"

#include <algorithm>

#include "provider/link/socket_address.h"
#include "topology/cluster.h"

namespace softrvt::provider {
namespace {

constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);

bool IsWildcard(const rvt::IpAddress& address) {
  return address == rvt::IpAddress{} || address == rvt::IpAddress::V4(0, 0, 0, 0);
}

}  // namespace

Addressing::Addressing(const Config& config) : config_(config) {
  for (const InterfaceAddress& entry : ListInterfaceAddresses()) {
    interfaces_.push_back(entry.address);
  }
}

void Addressing::MoveTo(const rvt::IpAddress& address) {
  config_.own = address;
  config_.chosen = true;
}

bool Addressing::IsOfThisMachine(const rvt::IpAddress& address) const {
  return address == own() || IsWildcard(address) || IsLoopback(address) ||
         std::ranges::find(interfaces_, address) != interfaces_.end();
}

// Outside a cluster, 127.0.0.2 is just one more name of the machine.
bool Addressing::NamesOneDevice(const rvt::IpAddress& address) const {
  const std::optional<topology::Place> place = topology::PlaceOf(address);
  const topology::Place ours = topology::PlaceOf(own()).value_or(topology::Place());
  const auto is_beyond_default = [](const topology::Place& some) {
    return some.host > 0 || some.gid_changes > 0;
  };
  return place && (is_beyond_default(*place) || is_beyond_default(ours) || config_.siblings > 1);
}

bool Addressing::Serves(const rvt::IpAddress& address) const {
  if (address == own() || IsWildcard(address)) return true;
  return !standard_roce() && IsOfThisMachine(address) && !NamesOneDevice(address);
}

bool Addressing::CanReach(const rvt::IpAddress& address) const {
  const rvt::IpAddress carrier = CarriersOf(address).back();
  return carrier.is_v4() == own().is_v4() && (!IsLoopback(own()) || IsOfThisMachine(carrier));
}

std::vector<rvt::IpAddress> Addressing::CarriersOf(const rvt::IpAddress& gid) const {
  if (!Serves(gid) || (gid == own() && NamesOneDevice(gid))) return {gid};
  if (standard_roce()) return {own()};
  std::vector<rvt::IpAddress> carriers;
  const auto add = [&](const rvt::IpAddress& address) {
    if (address.is_v4() != own().is_v4() || IsWildcard(address)) return;
    if (std::ranges::count(carriers, address) == 0) carriers.push_back(address);
  };
  for (const rvt::IpAddress& address : {gid, own(), kLoopback}) add(address);
  if (std::optional<topology::Place> place = topology::PlaceOf(own()); place && IsWildcard(gid)) {
    for (place->device = 0; place->device < config_.siblings; ++place->device) {
      add(topology::AddressOf(*place));
    }
  }
  if (carriers.back() != own()) carriers.push_back(own());
  return carriers;
}

}  // namespace softrvt::provider
