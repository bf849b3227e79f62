#include "provider/device/addressing.h"

#include <algorithm>

#include "provider/link/socket_address.h"

namespace softrvt::provider {
namespace {

bool IsWildcard(const rvt::IpAddress& address) {
  return address == rvt::IpAddress{} || address == rvt::IpAddress::V4(0, 0, 0, 0);
}

}  // namespace

Addressing::Addressing(const rvt::IpAddress& own, bool standard_roce)
    : own_(own), standard_roce_(standard_roce) {
  for (const InterfaceAddress& entry : ListInterfaceAddresses()) {
    interfaces_.push_back(entry.address);
  }
}

bool Addressing::IsOfThisHost(const rvt::IpAddress& address) const {
  return address == own_ || IsWildcard(address) || IsLoopback(address) ||
         std::ranges::find(interfaces_, address) != interfaces_.end();
}

rvt::IpAddress Addressing::CarrierOf(const rvt::IpAddress& address) const {
  // With standard RoCEv2 another address of this host belongs to another process.
  return (standard_roce_ ? IsWildcard(address) : IsOfThisHost(address)) ? own_ : address;
}

bool Addressing::CanReach(const rvt::IpAddress& address) const {
  const rvt::IpAddress carrier = CarrierOf(address);
  return carrier.is_v4() == own_.is_v4() && (!IsLoopback(own_) || IsOfThisHost(carrier));
}

}  // namespace softrvt::provider
