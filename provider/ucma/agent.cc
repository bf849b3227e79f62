#include "provider/ucma/agent.h"

#include <utility>

#include "provider/link/socket_address.h"
#include "provider/ucma/service.h"

namespace softrvt::provider::ucma {

uint16_t PublicPortOf(uint16_t space, uint16_t service_port) {
  constexpr uint32_t kFirst = 61000, kCount = 65536 - kFirst;
  const uint32_t shift = space == RDMA_PS_TCP ? 0 : kCount / 2;
  return kFirst + (service_port + shift) % kCount;
}

Agent::Agent(Service& service, Device& device, const rvt::cm::Config& config)
    : service_(service),
      device_(device),
      config_(config),
      identity_(Identity::Read(topology::DeviceName(device.index()))) {
  device.AddObserver(*this);
}

int Agent::Start() {
  if (device_.removed()) return ENODEV;
  if (manager_) return 0;
  const int port = device_.HomePort();
  if (port < 0) return -port;
  config_.home = {addressing().own(), static_cast<uint16_t>(port)};
  config_.guid = identity_.guid;
  config_.standard_roce = addressing().standard_roce();
  manager_.emplace(config_, device_.engine(), static_cast<rvt::cm::Client&>(*this));
  return 0;
}

bool Agent::has_public_ports() const {
  return !IsLoopback(addressing().own()) && !addressing().standard_roce();
}

int Agent::HoldPublicPort(uint16_t port) {
  const int opened = public_port_users_.contains(port) ? port : device_.OpenPort(port);
  if (opened < 0) return -opened;
  ++public_port_users_[port];
  return 0;
}

void Agent::ReleasePublicPort(uint16_t port) {
  if (--public_port_users_[port] > 0) return;
  public_port_users_.erase(port);
  device_.ClosePort(port);
}

rvt::Time Agent::NextDeadline() const { return manager_ ? manager_->NextDeadline() : rvt::kNever; }

void Agent::OnUnreachable(const rvt::Route& route, rvt::Bytes start) {
  if (manager_) manager_->OnUnreachable(route.destination, start);
}

void Agent::OnProcessGone() {
  if (manager_) manager_->OnProcessGone();
}

// The identifiers stay, for threads that are still running.
void Agent::OnExit() {
  for (const auto& [connection, id] : std::exchange(connections_, {})) {
    manager_->Destroy(connection);
  }
  if (manager_) manager_->SayFarewell();
}

void Agent::OnPortEvent(PortEvent event) {
  if (event == PortEvent::kGidChanged) {
    if (manager_) manager_->MoveHome(addressing().own());
    service_.PostToAll(*this, EventType::kAddressChange);
  } else if (event == PortEvent::kRemoved) {
    service_.PostToAll(*this, EventType::kDeviceRemoval);
    OnExit();  // no event may follow that one
  }
}

rvt::cm::Admission Agent::Admit(uint64_t service_id, rvt::Bytes private_data) {
  const Identifier* listener = service_.FindListener(*this, service_id, private_data);
  if (!listener) return rvt::cm::Admission::kNoListener;
  return listener->backlog > 0 ? rvt::cm::Admission::kAdmit : rvt::cm::Admission::kBusy;
}

void Agent::OnEvent(const rvt::cm::Event& event) { service_.OnEvent(*this, event); }

void Agent::Relocate(rvt::cm::Id id, rvt::cm::Listener& listener) {
  const auto found = connections_.find(id);
  if (found != connections_.end()) service_.Relocate(*found->second, listener);
}

}  // namespace softrvt::provider::ucma
