#include "provider/link/shm/shm_link.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "provider/link/local_socket.h"
#include "provider/link/mismatch.h"
#include "provider/link/shm/rendezvous.h"
#include "provider/link/udp/udp_link.h"
#include "provider/log.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kPacketsPerRing = 32;  // in one Receive
constexpr int kRingsPerReceive = 8;
constexpr int kEventsPerLook = 64;
// A poller asks the kernel this often for peers that have come or gone.
constexpr auto kLookInterval = std::chrono::microseconds(100);
constexpr size_t kQuotedBytes = 512;  // of a packet that found no ring; about what ICMP returns

// What a descriptor of the epoll set is for. An event may outlast its object, so it holds a number.
struct Interest {
  enum class Kind : uint32_t { kBacklog, kUdp, kListener, kInbound, kOutbound } kind;
  uint32_t number = 0;
};

struct Inbound {
  uint32_t number = 0;
  uint16_t port = 0;
  shim::PrivateFd connection;  // closed once the writer is gone
  std::optional<shm::RingReader> ring;
  bool abandoned = false;  // whatever is in the ring
};

struct Outbound {
  uint32_t number = 0;
  shim::PrivateFd connection;
  std::optional<shm::RingWriter> ring;
};

// What arrives on a port's UDP socket: a peer with another link, or the fate of a query.
class UdpSink final : public PacketSink {
 public:
  UdpSink(Link& udp, PacketSink& sink) : udp_(udp), sink_(sink) {}

  void OnPackets(std::span<const rvt::IncomingPacket> packets) override {
    if (!packets.empty()) OnLinkMismatch(packets.front(), "shm", udp_, sink_);
  }
  void OnUnreachable(const rvt::Route& route, rvt::Bytes start) override {
    sink_.OnUnreachable(route, start.subspan(std::min(start.size(), kLinkQuery.size())));
  }

 private:
  Link& udp_;
  PacketSink& sink_;
};

class ShmLink final : public Link {
 public:
  explicit ShmLink(const ShmOptions& options)
      : address_(options.address),
        ring_bytes_(
            std::bit_floor(std::clamp(options.ring_bytes, shm::kSmallestRing, shm::kLargestRing))) {
  }

  bool Start();  // false, with errno set, on failure

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override;
  bool IsOpen(const rvt::Endpoint& endpoint) const override { return udp_->IsOpen(endpoint); }
  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  bool Receive(PacketSink& sink) override;
  void PrepareToWait() override;
  int descriptor() const override { return epoll_.get(); }
  // A device fills at most 40% of a buffer, since the kernel charges more than a packet's size.
  LinkCapabilities capabilities() const override {
    return {rvt::kMaxPacketBytes, false, ring_bytes_ * 9 / 4};
  }

 private:
  bool Watch(int descriptor, uint32_t events, Interest interest) const;
  void Unwatch(int descriptor) const {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
  }
  void HangUp(shim::PrivateFd& connection) const;

  void SendTo(const rvt::Endpoint& destination, std::span<const rvt::OutgoingPacket> packets);
  bool Connect(const rvt::Endpoint& destination, Outbound& outbound);
  void Query(const rvt::OutgoingPacket& packet);
  bool ReadRings(PacketSink& sink);

  void Look(bool silence_bells);
  void AcceptAll();
  void Serve(Inbound& inbound, uint32_t events, bool silence_bell);
  void Complain();

  const rvt::IpAddress address_;
  const size_t ring_bytes_;
  // It holds each port's number, and hears from peers that have another link.
  std::unique_ptr<Link> udp_;
  // From each PrepareToWait to the next, a ring either will ring its bell or has made this
  // readable. So bells are silenced only there: a poller must not take one from under a sleeping
  // thread.
  shim::PrivateFd epoll_;
  shim::PrivateFd backlog_;  // stands in for the bells of packets that came before we asked
  std::map<uint16_t, shim::PrivateFd> listeners_;
  std::vector<std::unique_ptr<Inbound>> inbound_;
  std::map<rvt::Endpoint, Outbound> outbound_;
  std::array<rvt::IncomingPacket, kPacketsPerRing> packets_;
  size_t next_inbound_ = 0;
  uint32_t last_number_ = 0;
  uint32_t receives_ = 0;
  Clock::time_point next_look_;
  bool udp_has_input_ = false;
  bool peers_wait_ = false;  // at a listener
  bool complained_ = false;
};

bool ShmLink::Start() {
  constexpr int kRoomForNotices = 64 << 10;
  udp_ = MakeUdpLink({.address = address_,
                      .receive_buffer_bytes = kRoomForNotices,
                      .offloads = false,
                      .name = "shm"});
  if (!udp_) return false;
  epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  backlog_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return epoll_.valid() && backlog_.valid() &&
         Watch(backlog_.get(), EPOLLIN, {Interest::Kind::kBacklog});
}

bool ShmLink::Watch(int descriptor, uint32_t events, Interest interest) const {
  epoll_event event = {.events = events, .data = {.u64 = std::bit_cast<uint64_t>(interest)}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

// A child between vfork and exec shares the socket, so closing alone may not leave the set.
void ShmLink::HangUp(shim::PrivateFd& connection) const {
  if (connection.valid()) Unwatch(connection.get());
  connection.Reset();
}

int ShmLink::OpenPort(uint16_t port) {
  Unwatch(udp_->descriptor());
  const int opened = udp_->OpenPort(port);
  Watch(udp_->descriptor(), EPOLLIN, {Interest::Kind::kUdp});
  if (opened < 0) return opened;
  port = static_cast<uint16_t>(opened);
  shim::PrivateFd& listener = listeners_[port];
  listener.Reset(shm::Listen({address_, port}));
  // On an edge, or a peer for which there is no descriptor would keep us awake.
  if (listener.valid() && Watch(listener.get(), EPOLLIN | EPOLLET, {Interest::Kind::kListener})) {
    return port;
  }
  const int error = errno;
  ClosePort(port);
  return -error;
}

void ShmLink::ClosePort(uint16_t port) {
  Unwatch(udp_->descriptor());
  udp_->ClosePort(port);
  Watch(udp_->descriptor(), EPOLLIN, {Interest::Kind::kUdp});
  HangUp(listeners_[port]);
  listeners_.erase(port);
  for (const auto& inbound : inbound_) {
    if (inbound->port != port) continue;
    HangUp(inbound->connection);
    inbound->abandoned = true;  // the caller may be looking at its packets
  }
}

void ShmLink::Send(std::span<const rvt::OutgoingPacket> packets) {
  while (!packets.empty()) {
    const rvt::Endpoint& destination = packets.front().route.destination;
    const auto end = std::find_if(packets.begin() + 1, packets.end(), [&](const auto& packet) {
      return packet.route.destination != destination;
    });
    SendTo(destination, {packets.begin(), end});
    packets = {end, packets.end()};
  }
}

void ShmLink::SendTo(const rvt::Endpoint& destination,
                     std::span<const rvt::OutgoingPacket> packets) {
  const auto entry = outbound_.try_emplace(destination).first;
  Outbound& outbound = entry->second;
  if (outbound.ring || Connect(destination, outbound)) {
    const bool heard = !outbound.ring->Write(packets) || shm::RingBell(outbound.connection.get());
    if (heard && !outbound.ring->is_corrupt()) return;
  } else if (errno == ECONNREFUSED) {
    Query(packets.front());
  } else if (errno != EAGAIN && errno != EPIPE) {  // a peer that is stopped, or is just ending
    Complain();
  }
  HangUp(outbound.connection);
  outbound_.erase(entry);
}

bool ShmLink::Connect(const rvt::Endpoint& destination, Outbound& outbound) {
  outbound.number = ++last_number_;
  outbound.connection.Reset(shm::Connect(destination));
  if (!outbound.connection.valid() ||
      !Watch(outbound.connection.get(), EPOLLRDHUP, {Interest::Kind::kOutbound, outbound.number})) {
    return false;
  }
  auto memory = shm::OfferRing(outbound.connection.get(), ring_bytes_, address_);
  if (memory) outbound.ring.emplace(std::move(memory));
  return outbound.ring.has_value();
}

// The kernel answers if the port is closed, and otherwise whoever holds it.
void ShmLink::Query(const rvt::OutgoingPacket& packet) {
  std::array<uint8_t, kLinkQuery.size() + kQuotedBytes> bytes;
  const size_t quoted = std::min(packet.bytes.size(), kQuotedBytes);
  std::copy_n(packet.bytes.begin(), quoted, std::ranges::copy(kLinkQuery, bytes.begin()).out);
  const rvt::OutgoingPacket query = {std::span(bytes).first(kLinkQuery.size() + quoted),
                                     packet.route};
  udp_->Send({&query, 1});
}

bool ShmLink::Receive(PacketSink& sink) {
  constexpr uint32_t kBusyReceivesPerGlance = 16;
  const bool received = ReadRings(sink);
  if (received && ++receives_ % kBusyReceivesPerGlance != 0) return true;
  if (const Clock::time_point now = Clock::now(); now >= next_look_) {
    next_look_ = now + kLookInterval;
    Look(/*silence_bells=*/false);
  }
  if (!std::exchange(udp_has_input_, false)) return received;
  UdpSink udp_sink(*udp_, sink);
  return udp_->Receive(udp_sink) || received;
}

bool ShmLink::ReadRings(PacketSink& sink) {
  int rings_read = 0;
  for (size_t left = inbound_.size(); left > 0 && rings_read < kRingsPerReceive; --left) {
    if (++next_inbound_ >= inbound_.size()) next_inbound_ = 0;
    Inbound& inbound = *inbound_[next_inbound_];
    if (!inbound.ring || inbound.abandoned || inbound.ring->is_empty()) continue;
    ++rings_read;
    sink.OnPackets(inbound.ring->Read(packets_));
    inbound.ring->Release();
    if (!inbound.ring->is_corrupt()) continue;
    HangUp(inbound.connection);  // the writer then brings a new one
    inbound.abandoned = true;
  }
  return rings_read > 0;
}

void ShmLink::PrepareToWait() {
  Look(/*silence_bells=*/true);
  bool has_backlog = false;
  for (const auto& inbound : inbound_) has_backlog |= inbound->ring && !inbound->ring->AskForBell();
  if (has_backlog) eventfd_write(backlog_.get(), 1);
}

void ShmLink::Look(bool silence_bells) {
  epoll_event events[kEventsPerLook];
  const int count = epoll_wait(epoll_.get(), events, kEventsPerLook, 0);
  for (const epoll_event& event : std::span(events, std::max(count, 0))) {
    const auto interest = std::bit_cast<Interest>(uint64_t{event.data.u64});
    switch (interest.kind) {
      case Interest::Kind::kBacklog:
        if (eventfd_t ignored = 0; silence_bells) eventfd_read(backlog_.get(), &ignored);
        break;
      case Interest::Kind::kUdp:
        udp_has_input_ = true;
        break;
      case Interest::Kind::kListener:
        peers_wait_ = true;
        break;
      case Interest::Kind::kInbound:
        for (const auto& inbound : inbound_) {
          if (inbound->number == interest.number) Serve(*inbound, event.events, silence_bells);
        }
        break;
      case Interest::Kind::kOutbound: {
        const auto gone = std::ranges::find(outbound_, interest.number,
                                            [](const auto& entry) { return entry.second.number; });
        if (gone == outbound_.end()) break;
        HangUp(gone->second.connection);
        outbound_.erase(gone);
      }
    }
  }
  if (std::exchange(peers_wait_, false)) AcceptAll();
  // What a writer left behind, such as its last ACKs, is read first.
  std::erase_if(inbound_, [](const auto& inbound) {
    return inbound->abandoned ||
           (!inbound->connection.valid() && (!inbound->ring || inbound->ring->is_empty()));
  });
}

void ShmLink::AcceptAll() {
  for (const auto& [port, listener] : listeners_) {
    for (int connection = 0; (connection = local::Accept(listener.get())) >= 0;) {
      Inbound& inbound = *inbound_.emplace_back(std::make_unique<Inbound>());
      inbound.number = ++last_number_;
      inbound.port = port;
      inbound.connection.Reset(connection);
      inbound.abandoned = !Watch(connection, EPOLLIN, {Interest::Kind::kInbound, inbound.number});
      Serve(inbound, 0, /*silence_bell=*/false);
    }
    if (errno == EAGAIN) continue;
    peers_wait_ = true;
    Complain();
  }
}

void ShmLink::Serve(Inbound& inbound, uint32_t events, bool silence_bell) {
  if (!inbound.ring) {
    rvt::IpAddress source;
    if (auto memory = shm::TakeRing(inbound.connection.get(), source)) {
      inbound.ring.emplace(std::move(memory), rvt::Route{{source}, {address_, inbound.port}});
    } else if (errno != EAGAIN) {
      if (errno != ECONNRESET) Complain();
      events |= EPOLLHUP;
    }
  } else if (silence_bell) {
    shm::SilenceBell(inbound.connection.get());
  }
  if (!(events & EPOLLHUP)) return;
  HangUp(inbound.connection);
  if (inbound.ring && !inbound.ring->is_empty()) eventfd_write(backlog_.get(), 1);  // for its bell
}

void ShmLink::Complain() {
  if (std::exchange(complained_, true)) return;
  Warn("--link shm is losing packets, for want of a ring to a peer: %s", std::strerror(errno));
}

}  // namespace

std::unique_ptr<Link> MakeShmLink(const ShmOptions& options) {
  auto link = std::make_unique<ShmLink>(options);
  return link->Start() ? std::move(link) : nullptr;
}

}  // namespace softrvt::provider
