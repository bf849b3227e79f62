// A device's address and state, and the UDP ports and QPNs behind its one RDMA port.
#include <cerrno>

#include "provider/device/device.h"
#include "provider/link/socket_address.h"
#include "provider/log.h"
#include "rvt/invariant.h"

namespace softrvt::provider {
namespace {

constexpr size_t kMaxKnownCarriers = 4096;

}  // namespace

int Device::OpenPort(uint16_t port) {
  if (const int error = scheduler_.Serve()) return -error;
  scheduler_.OnDescriptorsChanged();
  const int opened = link_->OpenPort(port);
  if (opened > 0) ports_.insert(opened);
  return opened;
}

void Device::ClosePort(uint16_t port) {
  ports_.erase(port);
  link_->ClosePort(port);
  scheduler_.OnDescriptorsChanged();
}

int Device::HomePort() {
  if (home_port_ != 0) return home_port_;
  const bool roce = addressing_.standard_roce();
  const int port = roce ? OpenPort(rvt::kRocePort) : OpenQpnBlock();
  if (port > 0) home_port_ = port;
  if (roce && port == -EADDRINUSE) {
    Warn(
        "UDP port 4791 on %s is taken, by another --roce process or by a kernel RoCE device such "
        "as rxe. Give this process an address of its own with --addr, or drop --roce.",
        TextOf(addressing_.own()).c_str());
  }
  return port;
}

int Device::AllocateQpn(rvt::Qpn& qpn) {
  int opened = HomePort();
  if (opened < 0) return -opened;
  if (qpns_.runs_low()) opened = OpenQpnBlock();
  const std::optional<rvt::Qpn> free = qpns_.Allocate();
  if (!free) return -opened;
  qpn = *free;
  return 0;
}

// Returns the block's number, or a negated errno.
int Device::OpenQpnBlock() {
  int block = 0;
  if (addressing_.standard_roce()) {
    while (!qpns_.CanUse(block)) block = static_cast<uint16_t>(Random());
  } else {
    std::vector<uint16_t> unusable;  // held open, so that they are not offered again
    while ((block = OpenPort(0)) >= 0 && !qpns_.CanUse(block)) unusable.push_back(block);
    for (const uint16_t port : unusable) ClosePort(port);
  }
  // The kernel reuses ports, so a process does not start where the port's last owner did.
  if (block > 0) qpns_.AddBlock(block, Random());
  return block;
}

rvt::Route Device::RouteOf(const Path& path, rvt::Qpn local, rvt::Qpn remote) {
  if (path.gid.is_multicast()) [[unlikely]] {
    multicast_.Prepare();  // if it fails, the packet is lost
    return {{path.source, addressing_.PortOf(local)}, {path.gid, rvt::kRocePort}};
  }
  const uint16_t port = addressing_.PortOf(remote);
  return {{path.source, addressing_.PortOf(local)}, {CarrierOf({path.gid, port}), port}};
}

rvt::IpAddress Device::CarrierOf(const rvt::Endpoint& named) {
  if (const auto known = carriers_.find(named); known != carriers_.end()) return known->second;
  if (carriers_.size() == kMaxKnownCarriers) carriers_.clear();
  const std::vector<rvt::IpAddress> carriers = addressing_.CarriersOf(named.ip);
  const auto found = std::find_if(carriers.begin(), carriers.end() - 1, [&](const auto& address) {
    return link_->IsOpen({address, named.port});
  });
  return carriers_[named] = *found;
}

Path Device::PathTo(const rvt::IpAddress& gid) {
  carriers_.clear();  // ports change hands
  return {addressing_.own(), gid};
}

void Device::MoveTo(const rvt::IpAddress& address, std::unique_ptr<Link> link) {
  for (const uint16_t port : ports_) {
    link_->ClosePort(port);
    link->OpenPort(port);
  }
  link_ = std::move(link);
  addressing_.MoveTo(address);
  multicast_.OnAddressChanged();
  carriers_.clear();
  scheduler_.OnDescriptorsChanged();
}

void Device::Enter(const topology::DeviceState& state) {
  const topology::DeviceState before = state_;
  if (before.removed) return;
  state_ = state;
  removed_ = state.removed;
  const auto tell = [this](PortEvent event) {
    for (PortObserver* observer : observers_) observer->OnPortEvent(event);
  };
  if (state.removed) return tell(PortEvent::kRemoved);
  if (state.port_down != before.port_down)
    tell(state.port_down ? PortEvent::kDown : PortEvent::kUp);
  if (state.gid_changes != before.gid_changes) tell(PortEvent::kGidChanged);
}

void Device::RemoveObserver(PortObserver& observer) {
  const size_t removed = std::erase(observers_, &observer);
  SOFTRVT_INVARIANT(removed == 1);
}

}  // namespace softrvt::provider
