// Addresses, ports, and the choice of a device.
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "provider/link/socket_address.h"
#include "provider/log.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {
namespace {

using Stage = Identifier::Stage;

constexpr uint32_t kMaxBacklog = 1024;
constexpr uint16_t kFirstEphemeralPort = 32768;
constexpr uint16_t kEphemeralPorts = 28232;

rvt::IpAddress LoopbackOf(sa_family_t family) {
  if (family == AF_INET) return rvt::IpAddress::V4(127, 0, 0, 1);
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}

bool IsClash(int error) { return error == EADDRINUSE || error == EADDRNOTAVAIL; }

}  // namespace

Agent* Service::AgentAt(const rvt::IpAddress& address) const {
  const auto found = std::ranges::find_if(agents_, [&](const Agent* agent) {
    return !agent->device().removed() && agent->addressing().Serves(address);
  });
  return found == agents_.end() ? nullptr : *found;
}

// Device D of one host and device D of another are on one rail, as if they shared a subnet.
Agent* Service::AgentToward(const rvt::IpAddress& destination) const {
  const auto is_up = [](const Agent* agent) { return agent->device().state().carries_packets(); };
  const size_t rail = topology::PlaceOf(destination).value_or(topology::Place()).device;
  if (rail < agents_.size() && is_up(agents_[rail])) return agents_[rail];
  const auto found = std::ranges::find_if(agents_, is_up);
  return found == agents_.end() ? nullptr : *found;
}

int Service::Bind(Identifier& id, const rdma_ucm_bind_ip& command) {
  const std::optional<Address> address = Address::Load(command.addr);
  if (!address || id.stage != Stage::kIdle) return EINVAL;
  return BindTo(id, *address);
}

int Service::BindTo(Identifier& id, Address address) {
  Agent* const agent = address.is_wildcard() ? id.agent : AgentAt(address.ip);
  if (!agent && !address.is_wildcard()) {
    return Refuse(EADDRNOTAVAIL, "rdma_bind_addr: %s is not an address of a device",
                  TextOf(address.ip).c_str());
  }
  id.agent = agent;
  id.source = address;
  if (const int error = address.port == 0 ? ClaimAnyPort(id) : ClaimPort(id, false)) {
    id.agent = nullptr;
    id.source = {};
    return Refuse(error, "rdma_bind_addr: port %u: %s", address.port,
                  IsClash(error) ? "it is bound already" : strerror(error));
  }
  // Linux attaches no device to a loopback address, which only the user's choice makes a device's.
  id.has_device = !address.is_wildcard() &&
                  (!IsLoopback(address.ip) ||
                   (agent->addressing().is_chosen() && address.ip == agent->addressing().own()));
  id.stage = Stage::kBound;
  bound_.emplace(rvt::cm::ServiceId(id.port_space, id.source.port), &id);
  return 0;
}

// On its device, or on all for a wildcard. Any claims that it had give way to the new ones.
int Service::ClaimPort(Identifier& id, bool listening) {
  std::map<Agent*, PortSpace::Ticket> claims;
  int error = 0;
  for (Agent* agent : agents_) {
    if (agent->device().removed() || (id.agent && id.agent != agent)) continue;
    if ((error = agent->Start())) break;
    const Binding binding = {.space = id.port_space,
                             .address = id.source,
                             .device = agent->addressing().own(),
                             .one_family = id.one_family,
                             .reusable = id.reuse_address && !listening,
                             .listening = listening,
                             .home_port = agent->manager().home().port};
    const auto old = id.claims.find(agent);
    PortSpace::Ticket ticket{};
    error = old == id.claims.end() ? port_space_.Claim(binding, ticket)
                                   : port_space_.Claim(binding, ticket, old->second);
    if (error) break;
    claims[agent] = ticket;
  }
  if (!error) std::swap(claims, id.claims);
  for (const auto& [agent, ticket] : claims) port_space_.Release(ticket);
  return error;
}

int Service::ClaimAnyPort(Identifier& id) {
  Agent& first = *agents_.front();
  const uint32_t start = process_.scheduler().Random() % kEphemeralPorts;
  for (uint32_t step = 0; step < kEphemeralPorts; ++step) {
    id.source.port = kFirstEphemeralPort + (start + step) % kEphemeralPorts;
    const rvt::Endpoint outside = {first.addressing().own(),
                                   PublicPortOf(id.port_space, id.source.port)};
    if (bound_.contains(rvt::cm::ServiceId(id.port_space, id.source.port))) continue;
    if (first.has_public_ports() && first.device().link().IsOpen(outside)) continue;
    if (const int error = ClaimPort(id, false); !IsClash(error)) return error;
  }
  return EADDRNOTAVAIL;
}

// Only --addr gives a device public ports, and then there is no other device.
int Service::HoldPublicPort(Identifier& id) {
  if (!agents_.front()->has_public_ports()) return 0;
  const uint16_t port = PublicPortOf(id.port_space, id.source.port);
  if (const int error = agents_.front()->HoldPublicPort(port)) {
    return Refuse(error, "rdma_listen: other machines reach port %u at UDP port %u: %s",
                  id.source.port, port, strerror(error));
  }
  id.public_port = port;
  return 0;
}

void Service::ReleasePublicPort(Identifier& id) {
  if (id.public_port != 0) agents_.front()->ReleasePublicPort(std::exchange(id.public_port, 0));
}

int Service::Listen(Identifier& id, const rdma_ucm_listen& command) {
  if (id.stage == Stage::kIdle) {
    if (const int error = BindTo(id, Address::Wildcard(AF_INET))) return error;
  }
  if (id.stage != Stage::kBound) return EINVAL;
  if (const int error = HoldPublicPort(id)) return error;
  if (const int error = ClaimPort(id, /*listening=*/true)) {
    ReleasePublicPort(id);
    return error;
  }
  id.reuse_address = false;
  id.backlog = command.backlog == 0 ? kMaxBacklog : std::min(command.backlog, kMaxBacklog);
  id.stage = Stage::kListening;
  return 0;
}

Identifier* Service::FindListener(const Agent& agent, uint64_t service_id,
                                  rvt::Bytes private_data) {
  const std::optional<rvt::cm::IpHeader> header = rvt::cm::IpHeader::Load(private_data);
  if (!header) return nullptr;
  const Address wanted = Address::Of(header->destination, 0);
  const auto [first, last] = bound_.equal_range(service_id);
  for (auto entry = first; entry != last; ++entry) {
    Identifier& id = *entry->second;
    if (id.stage != Stage::kListening) continue;
    if (id.source.ip == wanted.ip && id.agent == &agent) return &id;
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
  if (destination->is_wildcard()) {
    const Addressing& first = agents_.front()->addressing();
    const rvt::IpAddress loopback = LoopbackOf(source.family);
    destination->ip = !source.is_wildcard()    ? source.ip
                      : first.Serves(loopback) ? loopback
                                               : first.own();
  }
  if (source.is_wildcard()) id.agent = AgentToward(destination->ip);
  if (id.stage == Stage::kIdle) {
    if (const int error = BindTo(id, source)) return error;
  }
  if (!id.agent || !id.agent->device().state().carries_packets()) {
    Explain("rdma_resolve_addr: the device's port is down, or the device is gone");
    Post(id, EventType::kAddressError, -ENETUNREACH);
    return 0;
  }
  const Addressing& addressing = id.agent->addressing();
  if (!destination->ip.is_multicast() && !addressing.CanReach(destination->ip)) {
    Warn("cannot reach %s from %s; `softrvt run --addr` chooses the device's address",
         TextOf(destination->ip).c_str(), TextOf(addressing.own()).c_str());
    Post(id, EventType::kAddressError, -ENETUNREACH);
    return 0;
  }
  if (source.is_wildcard()) {
    id.source.ip = addressing.Serves(destination->ip) ? destination->ip : addressing.own();
    id.source.scope = destination->scope;
  }
  id.destination = *destination;
  id.has_device = true;
  id.mtu = id.agent->device().port_mtu();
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
