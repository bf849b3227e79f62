#include "provider/device/multicast.h"

#include <algorithm>
#include <bit>

#include "provider/device/device.h"
#include "rvt/wire/bytes.h"

namespace softrvt::provider {
namespace {

// Where two groups have one hash, each gets the other's packets, and drops them for their ICRC.
struct Notice {
  uint64_t subject : 2 = rvt::Raw(NoticeBoard::Subject::kGroups);
  uint64_t port : 16 = 0;
  uint64_t address : 32 = 0;  // the last four bytes of the device's
  uint64_t is_v4 : 1 = 0;     // the device's address
  uint64_t group : 12 = 0;    // a hash
  uint64_t sign : 1 = 0;
};
constexpr int kEndpointBits = 51;

uint32_t TailOf(const rvt::IpAddress& address) { return rvt::Load32(&address.bytes[12]); }

uint64_t NoticeOf(const rvt::IpAddress& group, const rvt::Endpoint& listener) {
  constexpr uint64_t kPrime = 4093;
  uint64_t hash = 0;
  for (const uint8_t byte : group.bytes) hash = (hash << 8 | byte) % kPrime;
  return std::bit_cast<uint64_t>(Notice{.port = listener.port,
                                        .address = TailOf(listener.ip),
                                        .is_v4 = listener.ip.is_v4(),
                                        .group = hash});
}

}  // namespace

int Multicast::Prepare() {
  in_use_ = true;
  return board_.Open();
}

int Multicast::Announce(const rvt::IpAddress& address, Group& group) {
  group.notice = NoticeOf(address, {device_.addressing().own(), group.port});
  return board_.Post(group.notice);
}

int Multicast::Attach(const rvt::IpAddress& address, rvt::Qpn qpn) {
  if (const auto found = groups_.find(address); found != groups_.end()) {
    found->second.members.push_back(qpn);
    return 0;
  }
  if (const int error = Prepare()) return error;
  const int port = device_.OpenPort(0);
  if (port < 0) return -port;
  Group& group = groups_[address] = {.port = static_cast<uint16_t>(port), .members = {qpn}};
  by_port_[port] = address;
  const int error = Announce(address, group);
  if (error) Detach(address, qpn);
  return error;
}

bool Multicast::Detach(const rvt::IpAddress& address, rvt::Qpn qpn) {
  const auto found = groups_.find(address);
  if (found == groups_.end() || std::erase(found->second.members, qpn) == 0) return false;
  if (const Group& group = found->second; group.members.empty()) {
    board_.Withdraw(group.notice);
    device_.ClosePort(group.port);
    by_port_.erase(group.port);
    groups_.erase(found);
  }
  return true;
}

void Multicast::DetachFromAll(rvt::Qpn qpn) {
  for (auto next = groups_.begin(); next != groups_.end();) Detach(next++->first, qpn);
}

void Multicast::OnAddressChanged() {
  for (auto& [address, group] : groups_) {
    board_.Withdraw(group.notice);
    Announce(address, group);
  }
}

std::span<const rvt::Qpn> Multicast::MembersOf(const rvt::IpAddress& group) const {
  const auto found = groups_.find(group);
  return found == groups_.end() ? std::span<const rvt::Qpn>() : found->second.members;
}

bool Multicast::IsAttached(rvt::Qpn qpn) const {
  return std::ranges::any_of(groups_, [qpn](const auto& entry) {
    return std::ranges::count(entry.second.members, qpn) > 0;
  });
}

size_t Multicast::attachments() const {
  size_t count = 0;
  for (const auto& [address, group] : groups_) count += group.members.size();
  return count;
}

std::vector<rvt::Endpoint> Multicast::ListenersOf(const rvt::IpAddress& group) const {
  const Addressing& addressing = device_.addressing();
  std::vector<rvt::Endpoint> listeners;
  for (const uint64_t posted : board_.Read(NoticeOf(group, {addressing.own()}), kEndpointBits)) {
    const auto notice = std::bit_cast<Notice>(posted);
    const auto port = static_cast<uint16_t>(notice.port);
    if (notice.is_v4) {
      rvt::IpAddress address = rvt::IpAddress::V4(0, 0, 0, 0);
      rvt::Store32(&address.bytes[12], notice.address);
      // Anyone may post a notice, and none may lead a packet off the machine.
      if (addressing.IsOfThisMachine(address)) listeners.push_back({address, port});
      continue;
    }
    for (const rvt::IpAddress& address : addressing.interfaces()) {
      if (!address.is_v4() && TailOf(address) == notice.address &&
          device_.link().IsOpen({address, port})) {
        listeners.push_back({address, port});
      }
    }
  }
  return listeners;
}

void Multicast::RestoreDestination(rvt::Route& route) const {
  const auto found = by_port_.find(route.destination.port);
  if (found != by_port_.end()) route.destination = {found->second, rvt::kRocePort};
}

}  // namespace softrvt::provider
