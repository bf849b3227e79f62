#include "provider/ucma/port_space.h"

#include <rdma/rdma_user_cm.h>

#include <bit>
#include <cerrno>

#include "provider/link/socket_address.h"
#include "topology/cluster.h"

namespace softrvt::provider::ucma {
namespace {

using Ticket = PortSpace::Ticket;

// A notice. Addresses do not fit, and are hashed so that near ones differ.
struct Record {
  uint64_t subject : 1;
  uint64_t home_port : 16;
  uint64_t listening : 1;
  uint64_t reusable : 1;
  uint64_t name : 11;  // a wildcard below, or else a hash whose low bit says IPv6
  uint64_t device : 15;
  uint64_t port : 16;
  uint64_t space : 2;
  uint64_t sign : 1;
};
constexpr int kBitsBelowDevice = 30;
enum Wildcard : uint64_t { kAnyV4, kAnyV6, kAnyVersion, kFirstHashedName = 4 };

// Two who claim a port at the same instant may both step back.
constexpr int kMaxAttempts = 4;

uint64_t Hash(const rvt::IpAddress& address, uint64_t prime) {
  uint64_t hash = 0;
  for (const uint8_t byte : address.bytes) hash = (hash << 8 | byte) % prime;
  return hash;
}

Record RecordOf(const Binding& binding) {
  // A device keeps its ports when its GID changes.
  std::optional<topology::Place> place = topology::PlaceOf(binding.device);
  if (place) place->gid_changes = 0;
  const Address& address = binding.address;
  uint64_t name = kFirstHashedName + 2 * Hash(address.ip, 1021) + !address.ip.is_v4();
  if (address.is_wildcard()) {
    name = address.family == AF_INET ? kAnyV4 : binding.one_family ? kAnyV6 : kAnyVersion;
  }
  const uint64_t space = binding.space == RDMA_PS_TCP   ? 0
                         : binding.space == RDMA_PS_UDP ? 1
                         : binding.space == RDMA_PS_IB  ? 2
                                                        : 3;
  return {.home_port = binding.home_port,
          .listening = binding.listening,
          .reusable = binding.reusable,
          .name = name,
          .device = Hash(place ? topology::AddressOf(*place) : binding.device, 32749),
          .port = address.port,
          .space = space};
}

bool IsWildcard(const Record& record) { return record.name < kFirstHashedName; }

bool Overlap(const Record& a, const Record& b) {
  if (!IsWildcard(a) && !IsWildcard(b)) return a.name == b.name;
  return a.name == kAnyVersion || b.name == kAnyVersion || a.name % 2 == b.name % 2;
}

}  // namespace

// All who have that port on that device.
std::vector<uint64_t> PortSpace::Rivals(Ticket ticket) const {
  return board_.Read(rvt::Raw(ticket), kBitsBelowDevice);
}

// Linux gives EADDRNOTAVAIL rather than EADDRINUSE for a wildcard, and counts loopback as one.
int PortSpace::FindClash(const Binding& binding, Ticket own, std::optional<Ticket> ignored) const {
  const auto wanted = std::bit_cast<Record>(own);
  for (const uint64_t notice : Rivals(own)) {
    const Ticket rival{notice};
    const auto other = std::bit_cast<Record>(rival);
    const auto held = held_.find(rival);
    if (rival == ignored && held != held_.end() && held->second == 1) continue;
    if (rival == own && held == held_.end()) continue;  // being claimed
    if ((wanted.reusable && other.reusable) || !Overlap(wanted, other)) continue;
    const bool any = IsWildcard(wanted) || IsWildcard(other) || IsLoopback(binding.address.ip);
    return any ? EADDRNOTAVAIL : EADDRINUSE;
  }
  return 0;
}

int PortSpace::Claim(const Binding& binding, Ticket& ticket, std::optional<Ticket> replaced) {
  int error = board_.Open();
  ticket = std::bit_cast<Ticket>(RecordOf(binding));
  for (int attempt = 0; !error; ++attempt) {
    error = FindClash(binding, ticket, replaced);
    if (!error) error = board_.Post(rvt::Raw(ticket));
    if (error) break;
    const int clash = FindClash(binding, ticket, replaced);
    ++held_[ticket];
    if (!clash) break;
    Release(ticket);
    if (attempt == kMaxAttempts) error = clash;
  }
  return error;
}

void PortSpace::Release(Ticket ticket) {
  if (--held_[ticket] > 0) return;
  held_.erase(ticket);
  board_.Withdraw(rvt::Raw(ticket));
}

std::optional<PortSpace::Holder> PortSpace::Find(uint16_t space, const Address& destination,
                                                 const rvt::IpAddress& device) {
  if (board_.Open() != 0) return std::nullopt;
  const Record wanted = RecordOf({.space = space, .address = destination, .device = device});
  std::optional<Holder> holder;
  for (const uint64_t rival : Rivals(std::bit_cast<Ticket>(wanted))) {
    const auto other = std::bit_cast<Record>(rival);
    if (!Overlap(wanted, other) || (holder && holder->listening)) continue;
    holder = {static_cast<uint16_t>(other.home_port), other.listening != 0};
  }
  return holder;
}

}  // namespace softrvt::provider::ucma
