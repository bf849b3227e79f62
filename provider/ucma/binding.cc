// Addresses and ports. With no daemon to ask, a bound identifier holds the UDP port that has the
// number of its service port, and the kernel decides between processes.
#include <algorithm>
#include <cerrno>

#include "provider/link/socket_address.h"
#include "provider/log.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

using Stage = Identifier::Stage;

constexpr uint32_t kMaxBacklog = 1024;
constexpr uint16_t kFirstEphemeralPort = 32768;
constexpr uint16_t kEphemeralPorts = 28232;
constexpr rvt::Duration kProbeInterval = std::chrono::seconds(1);
// perftest and qperf tell their clients to connect before they listen, and rely on an adapter being
// slow to set up a QP. Ours is not.
constexpr rvt::Duration kListenerGrace = std::chrono::milliseconds(900);

rvt::IpAddress LoopbackOf(sa_family_t family) {
  if (family == AF_INET) return rvt::IpAddress::V4(127, 0, 0, 1);
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}

}  // namespace

int Service::StartManager() {
  if (manager_) return 0;
  const Addressing& addressing = device_.addressing();
  const int port = device_.HomePort();
  if (port < 0) return -port;
  const bool virtual_time = device_.link().descriptor() < 0;  // one process, so no peer dies
  manager_.emplace(
      rvt::cm::Config{.home = {addressing.own(), static_cast<uint16_t>(port)},
                      .guid = identity_.guid,
                      .standard_roce = addressing.standard_roce(),
                      .never_give_up = never_give_up_,
                      .listener_grace = kListenerGrace,
                      .probe_interval = virtual_time ? rvt::Duration{0} : kProbeInterval},
      device_.engine(), static_cast<rvt::cm::Client&>(*this));
  return 0;
}

int Service::Bind(Identifier& id, const rdma_ucm_bind_ip& command) {
  const std::optional<Address> address = Address::Load(command.addr);
  if (!address || id.stage != Stage::kIdle) return EINVAL;
  return BindTo(id, *address, /*may_listen=*/true);
}

int Service::BindTo(Identifier& id, Address address, bool may_listen) {
  const Addressing& addressing = device_.addressing();
  if (addressing.CarrierOf(address.ip) != addressing.own()) {
    return Refuse(EADDRNOTAVAIL, "rdma_bind_addr: %s is not an address of the device",
                  TextOf(address.ip).c_str());
  }
  if (const int error = StartManager()) return error;
  if (const int error = FindClash(id, address, id.reuse_address)) {
    return Refuse(error, "rdma_bind_addr: this process has bound port %u already", address.port);
  }
  // Outgoing connections take no socket, so that a process can make thousands.
  if (addressing.standard_roce() || (address.port == 0 && !may_listen)) {
    if (address.port == 0) address.port = UnusedPort(id);
    if (address.port == 0) return EADDRNOTAVAIL;
  } else if (const int error = HoldPort(id, address.port)) {
    return Refuse(error == EADDRINUSE && address.is_wildcard() ? EADDRNOTAVAIL : error,
                  "rdma_bind_addr: service port %u needs the UDP port of that number",
                  address.port);
  } else {
    address.port = id.held_port;
  }
  id.source = address;
  id.stage = Stage::kBound;
  bound_.emplace(rvt::cm::ServiceId(id.port_space, address.port), &id);
  return 0;
}

// Linux gives EADDRNOTAVAIL rather than EADDRINUSE when either address is the wildcard.
int Service::FindClash(const Identifier& id, const Address& address, bool may_share) const {
  const auto [first, last] = bound_.equal_range(rvt::cm::ServiceId(id.port_space, address.port));
  for (auto entry = first; entry != last; ++entry) {
    const Identifier& other = *entry->second;
    if (&other == &id || (may_share && other.reuse_address)) continue;
    if (address.family != other.source.family && id.TakesOnly(address.family) &&
        other.TakesOnly(other.source.family)) {
      continue;
    }
    if (address.is_wildcard() || other.source.is_wildcard()) return EADDRNOTAVAIL;
    if (address.ip == other.source.ip) return EADDRINUSE;
  }
  return 0;
}

// A service port with no socket behind it, or 0 if this process has used them all.
uint16_t Service::UnusedPort(const Identifier& id) {
  const uint32_t start = Random() % kEphemeralPorts;
  for (uint32_t step = 0; step < kEphemeralPorts; ++step) {
    const uint16_t port = kFirstEphemeralPort + (start + step) % kEphemeralPorts;
    if (!bound_.contains(rvt::cm::ServiceId(id.port_space, port))) return port;
  }
  return 0;
}

int Service::HoldPort(Identifier& id, uint16_t port) {
  if (!port_users_.contains(port)) {
    const int opened = device_.OpenPort(port);
    if (opened < 0) return -opened;
    port = opened;
  }
  ++port_users_[port];
  id.held_port = port;
  return 0;
}

void Service::ReleasePort(Identifier& id) {
  const uint16_t port = std::exchange(id.held_port, 0);
  if (port == 0 || --port_users_[port] > 0) return;
  port_users_.erase(port);
  device_.ClosePort(port);
}

int Service::Listen(Identifier& id, const rdma_ucm_listen& command) {
  if (id.stage == Stage::kIdle) {
    if (const int error = BindTo(id, Address::Wildcard(AF_INET), /*may_listen=*/true)) return error;
  }
  if (id.stage != Stage::kBound) return EINVAL;
  if (const int error = FindClash(id, id.source, /*may_share=*/false)) return error;
  id.reuse_address = false;
  id.backlog = command.backlog == 0 ? kMaxBacklog : std::min(command.backlog, kMaxBacklog);
  id.stage = Stage::kListening;
  return 0;
}

Identifier* Service::FindListener(uint64_t service_id, rvt::Bytes private_data) {
  const std::optional<rvt::cm::IpHeader> header = rvt::cm::IpHeader::Load(private_data);
  if (!header) return nullptr;
  const Address wanted = Address::Of(header->destination, 0);
  const auto [first, last] = bound_.equal_range(service_id);
  for (auto entry = first; entry != last; ++entry) {
    Identifier& id = *entry->second;
    if (id.stage != Stage::kListening) continue;
    if (id.source.ip == wanted.ip) return &id;
    if (id.source.is_wildcard() &&
        (id.source.family == wanted.family || !id.TakesOnly(id.source.family))) {
      return &id;
    }
  }
  return nullptr;
}

int Service::ResolveAddress(Identifier& id, const rdma_ucm_resolve_ip& command) {
  std::optional<Address> destination = Address::Load(command.dst_addr);
  if (!destination || id.stage > Stage::kBound) return EINVAL;
  const Address source =
      id.stage == Stage::kBound
          ? id.source
          : Address::Load(command.src_addr).value_or(Address::Wildcard(destination->family));
  if (source.family != destination->family) return EINVAL;
  if (id.stage == Stage::kIdle) {
    if (const int error = BindTo(id, source, /*may_listen=*/false)) return error;
  }
  if (destination->is_wildcard()) {
    destination->ip = source.is_wildcard() ? LoopbackOf(source.family) : source.ip;
  }
  const Addressing& addressing = device_.addressing();
  if (!addressing.CanReach(destination->ip)) {
    Warn("cannot reach %s from %s; `softrvt run --addr` chooses the device's address",
         TextOf(destination->ip).c_str(), TextOf(addressing.own()).c_str());
    Post(id, EventType::kAddressError, -ENETUNREACH);
    return 0;
  }
  if (source.is_wildcard()) {
    const bool local = addressing.CarrierOf(destination->ip) == addressing.own();
    id.source.ip = local ? destination->ip : addressing.own();
    id.source.scope = destination->scope;
  }
  id.destination = *destination;
  id.stage = Stage::kAddressResolved;
  Post(id, EventType::kAddressResolved);
  return 0;
}

int Service::ResolveRoute(Identifier& id, const rdma_ucm_resolve_route&) {
  if (id.stage != Stage::kAddressResolved) return EINVAL;
  id.stage = Stage::kRouteResolved;
  Post(id, EventType::kRouteResolved);
  return 0;
}

}  // namespace softrvt::provider::ucma
