// One device's share of rdma_cm: its connection manager, and the connections that it has.
#pragma once

#include <map>
#include <optional>

#include "provider/device/device.h"
#include "provider/ucma/address.h"
#include "rvt/cm/manager.h"

namespace softrvt::provider::ucma {

struct Identifier;
class Service;

// The UDP port at which other machines, which cannot see our PortSpace, reach a service. It lies
// above Linux's ephemeral range.
uint16_t PublicPortOf(uint16_t space, uint16_t service_port);

class Agent final : public Component, private PortObserver, private rvt::cm::Client {
 public:
  Agent(Service& service, Device& device, const rvt::cm::Config& config);

  Device& device() const { return device_; }
  const Addressing& addressing() const { return device_.addressing(); }
  const Identity& identity() const { return identity_; }

  int Start();  // returns 0 or an errno; the manager exists from then on
  rvt::cm::Manager& manager() { return *manager_; }
  std::map<rvt::cm::Id, Identifier*>& connections() { return connections_; }

  bool has_public_ports() const;
  int HoldPublicPort(uint16_t port);
  void ReleasePublicPort(uint16_t port);

 private:
  rvt::Time NextDeadline() const override;
  void RunTimers() override { manager_->RunTimers(); }
  void OnUnreachable(const rvt::Route& route, rvt::Bytes start) override;
  void OnProcessGone() override;
  void OnExit() override;
  void OnPortEvent(PortEvent event) override;

  rvt::cm::Admission Admit(uint64_t service_id, rvt::Bytes private_data) override;
  void OnEvent(const rvt::cm::Event& event) override;
  void Relocate(rvt::cm::Id id, rvt::cm::Listener& listener) override;
  uint64_t Random() override { return device_.scheduler().Random(); }

  Service& service_;
  Device& device_;
  rvt::cm::Config config_;
  const Identity identity_;
  std::optional<rvt::cm::Manager> manager_;
  std::map<rvt::cm::Id, Identifier*> connections_;
  std::map<uint16_t, int> public_port_users_;
};

}  // namespace softrvt::provider::ucma
