#include "provider/virtual/shared_network.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <string_view>

namespace softrvt::provider {
namespace {

constexpr size_t kStations = 8192, kAddresses = 256, kPorts = 65536;
// Nothing arrives while the clock stands still, and UC and UD have no window. Beyond this, it
// drops.
constexpr uint32_t kParcels = 65536;

constexpr rvt::Duration kDelay = std::chrono::microseconds(2);
constexpr uint64_t kBitsPerNanosecond = 100, kIpAndUdpBytes = 28;
// Like an adapter, an inbox hands over a burst at once, which saves a switch for each packet.
constexpr size_t kLongestBurst = 16;
constexpr size_t kQuotedBytes = 512;  // of a packet that is returned, as by ICMP

// A port's entry is 0 until it is first opened, and then holds its station's number, plus one.
constexpr uint16_t kOpen = 0x8000;

}  // namespace

// All of this starts as zeros, and costs nothing until it is touched. Parcel 0 stands for none.
struct SharedNetwork::Inbox {
  replay::Api::Identity owner;
  size_t name;  // a hash of the program's
  uint64_t ordinal;
  rvt::IpAddress address;
  rvt::Time busy_until;
  uint32_t first, last;
};

struct SharedNetwork::Memory {
  uint64_t joined;
  uint32_t stations, addresses, parcels;  // how many have been used
  uint32_t first_spare;
  rvt::IpAddress address[kAddresses];
  Inbox inbox[kStations];
  uint16_t port[kAddresses][kPorts];
  Parcel parcel[kParcels];
};

SharedNetwork* SharedNetwork::Open(replay::Api& job) {
  static SharedNetwork* network = nullptr;  // a forked child keeps its parent's
  if (network) return network;
  const int fd = open(job.NetworkPath(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return nullptr;
  void* const memory =
      ftruncate(fd, sizeof(Memory)) == 0
          ? mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
          : MAP_FAILED;
  const int error = errno;
  close(fd);
  errno = error;
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, sizeof(Memory), MADV_DONTDUMP);
  return network = new SharedNetwork(job, *static_cast<Memory*>(memory));
}

int SharedNetwork::Join(const rvt::IpAddress& address) {
  if (!PortEntry({address, 0})) {
    if (memory_.addresses == kAddresses) return -ENOSPC;
    memory_.address[memory_.addresses++] = address;
  }
  Inbox* inbox = memory_.inbox + memory_.stations;
  if (memory_.stations < kStations) {
    ++memory_.stations;
  } else {
    inbox = std::ranges::find_if(memory_.inbox,
                                 [&](const Inbox& each) { return !job_.IsAlive(each.owner); });
    if (inbox == std::end(memory_.inbox)) return -ENOSPC;
    Empty(*inbox);
    const auto entry = static_cast<uint16_t>(inbox - memory_.inbox + 1);
    std::replace(PortEntry({inbox->address, 0}), PortEntry({inbox->address, 0}) + kPorts,
                 static_cast<uint16_t>(entry | kOpen), entry);
  }
  *inbox = {.owner = job_.Self(),
            .name = std::hash<std::string_view>()(program_invocation_short_name),
            .ordinal = memory_.joined++,
            .address = address};
  return static_cast<int>(inbox - memory_.inbox);
}

int SharedNetwork::CountNamesakes() const {
  const size_t name = std::hash<std::string_view>()(program_invocation_short_name);
  int count = 0;
  uint64_t previous = job_.Self().image;  // a process's stations lie together
  for (const Inbox& inbox : std::span(memory_.inbox, memory_.stations)) {
    count += inbox.name == name && inbox.owner.image != job_.Self().image &&
             inbox.owner.image != previous;
    previous = inbox.owner.image;
  }
  return count;
}

uint64_t SharedNetwork::OrdinalOf(Station station) const { return memory_.inbox[station].ordinal; }

uint16_t* SharedNetwork::PortEntry(const rvt::Endpoint& endpoint) const {
  const std::span known(memory_.address, memory_.addresses);
  const auto address = std::ranges::find(known, endpoint.ip);
  return address == known.end() ? nullptr : &memory_.port[address - known.begin()][endpoint.port];
}

SharedNetwork::Inbox* SharedNetwork::ListenerAt(const rvt::Endpoint& endpoint) const {
  const uint16_t* const entry = PortEntry(endpoint);
  if (!entry || !(*entry & kOpen)) return nullptr;
  Inbox& inbox = memory_.inbox[(*entry & ~kOpen) - 1];
  return job_.IsAlive(inbox.owner) ? &inbox : nullptr;
}

bool SharedNetwork::OpenPort(Station station, uint16_t port) {
  const rvt::Endpoint endpoint = {memory_.inbox[station].address, port};
  if (ListenerAt(endpoint)) return false;
  *PortEntry(endpoint) = kOpen | (station + 1);
  return true;
}

void SharedNetwork::ClosePort(Station station, uint16_t port) {
  const rvt::Endpoint endpoint = {memory_.inbox[station].address, port};
  if (IsOpenAt(station, endpoint)) *PortEntry(endpoint) &= ~kOpen;
}

bool SharedNetwork::WasEverOpen(const rvt::Endpoint& endpoint) const {
  const uint16_t* const entry = PortEntry(endpoint);
  return entry && *entry != 0;
}

bool SharedNetwork::IsOpenAt(Station station, const rvt::Endpoint& endpoint) const {
  const uint16_t* const entry = PortEntry(endpoint);
  return entry && *entry == (kOpen | (station + 1));
}

SharedNetwork::Parcel* SharedNetwork::Enqueue(Inbox& inbox, rvt::Time arrival,
                                              const rvt::Route& route, rvt::Bytes bytes) {
  if (memory_.first_spare == 0 && memory_.parcels + 1 == kParcels) {
    for (Inbox& each : std::span(memory_.inbox, memory_.stations)) {
      if (each.first != 0 && !job_.IsAlive(each.owner)) Empty(each);
    }
    if (memory_.first_spare == 0) return nullptr;
  }
  const uint32_t index = memory_.first_spare != 0 ? memory_.first_spare : ++memory_.parcels;
  Parcel& parcel = memory_.parcel[index];
  if (index == memory_.first_spare) memory_.first_spare = parcel.next;
  parcel.arrival = arrival;
  parcel.route = route;
  parcel.returned = false;
  parcel.size = static_cast<uint32_t>(bytes.size());
  parcel.next = 0;
  std::memcpy(parcel.data, bytes.data(), bytes.size());
  if (inbox.first == 0) job_.WakeDevice(inbox.owner, arrival.time_since_epoch().count());
  (inbox.first == 0 ? inbox.first : memory_.parcel[inbox.last].next) = index;
  inbox.last = index;
  return &parcel;
}

void SharedNetwork::Send(Station from, std::span<const rvt::OutgoingPacket> packets) {
  while (!packets.empty()) {
    const rvt::Endpoint& destination = packets.front().route.destination;
    size_t count = 0;
    uint64_t bits = 0;
    for (; count < std::min(packets.size(), kLongestBurst) &&
           packets[count].route.destination == destination;
         ++count) {
      bits += 8 * (packets[count].bytes.size() + kIpAndUdpBytes);
    }
    Inbox* const listener = ListenerAt(destination);
    Inbox& inbox = listener ? *listener : memory_.inbox[from];
    inbox.busy_until = std::max(inbox.busy_until, Now()) + rvt::Duration(bits / kBitsPerNanosecond);
    for (const rvt::OutgoingPacket& packet : packets.first(count)) {
      Parcel* const parcel = Enqueue(inbox, inbox.busy_until + kDelay, packet.route, packet.bytes);
      if (parcel) parcel->returned = !listener;
    }
    packets = packets.subspan(count);
  }
}

void SharedNetwork::Return(const Parcel& parcel) {
  Inbox* const sender = ListenerAt(parcel.route.source);
  if (!sender) return;
  const rvt::Bytes start = parcel.bytes().first(std::min<size_t>(parcel.size, kQuotedBytes));
  const rvt::Time arrival = std::max(sender->busy_until, Now()) + kDelay;
  if (Parcel* const notice = Enqueue(*sender, arrival, parcel.route, start))
    notice->returned = true;
}

rvt::Time SharedNetwork::NextArrival(Station station) const {
  const uint32_t first = memory_.inbox[station].first;
  return first == 0 ? rvt::kNever : memory_.parcel[first].arrival;
}

SharedNetwork::Parcel* SharedNetwork::Take(Station station) {
  if (NextArrival(station) > Now()) return nullptr;
  Inbox& inbox = memory_.inbox[station];
  Parcel& parcel = memory_.parcel[inbox.first];
  inbox.first = parcel.next;
  return &parcel;
}

void SharedNetwork::Release(Parcel& parcel) {
  parcel.next = memory_.first_spare;
  memory_.first_spare = static_cast<uint32_t>(&parcel - memory_.parcel);
}

void SharedNetwork::Empty(Inbox& inbox) {
  while (inbox.first != 0) {
    Parcel& parcel = memory_.parcel[inbox.first];
    inbox.first = parcel.next;
    Release(parcel);
  }
}

}  // namespace softrvt::provider
