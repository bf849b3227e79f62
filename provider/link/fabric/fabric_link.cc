#if __has_include(<rdma/fabric.h>)

#include "provider/link/fabric/fabric_link.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "provider/link/fabric/library.h"
#include "provider/link/socket_address.h"
#include "rvt/wire/bytes.h"

namespace softrvt::provider {
namespace {

constexpr uint32_t kApiVersion = FI_VERSION(1, 9);

// libfabric names a sender only if it is in the address vector already, so each message starts with
// its source: 16 bytes of address and 2 of port. The ICRC covers both. The traffic class follows.
constexpr size_t kAddressBytes = sizeof(rvt::IpAddress);
constexpr size_t kTrafficClassOffset = kAddressBytes + sizeof(uint16_t);
constexpr size_t kPrefixBytes = kTrafficClassOffset + 1;

constexpr size_t kReceivesPerPort = 64;
constexpr size_t kSendsInFlight = 256;
constexpr size_t kCompletionsPerRead = 32;
constexpr size_t kMaxPeers = 4096;
constexpr int kSendAttempts = 1000;
constexpr rvt::Duration kDrainPatience = std::chrono::milliseconds(250);
// The udp provider leaves its sockets' buffers at Linux's default, and offers no way to ask.
constexpr size_t kReceiveBufferBytes = 212'992;

struct Closer {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Closer>;

// Calls `open` with a place for the new object, and returns its result.
template <typename Object, typename Open>
int OpenInto(Owned<Object>& owner, Open open) {
  Object* object = nullptr;
  const int result = open(&object);
  if (result == 0) owner.reset(object);
  return result;
}

struct Message {
  fi_context2 context;  // first, so that a completion's context is its message
  fid_ep* endpoint;     // for a receive; null once its port is closed
  uint16_t port;
  uint8_t bytes[kPrefixBytes + rvt::kMaxPacketBytes];
};
using Messages = std::unique_ptr<Message[]>;

struct Port {
  Messages receives{new Message[kReceivesPerPort]};
  Owned<fid_ep> endpoint;
};

void PostReceive(Message& message) {
  if (!message.endpoint) return;
  fi_recv(message.endpoint, message.bytes, sizeof message.bytes, nullptr, FI_ADDR_UNSPEC, &message);
}

// A failed operation comes back with a length of 0.
std::span<const fi_cq_msg_entry> Read(fid_cq* queue, std::span<fi_cq_msg_entry> entries) {
  size_t count = 0;
  while (count < entries.size()) {  // a provider may take in only one message for each call
    const ssize_t result = fi_cq_read(queue, &entries[count], entries.size() - count);
    fi_cq_err_entry failure = {};
    if (result > 0) {
      count += result;
    } else if (result == -FI_EAVAIL && fi_cq_readerr(queue, &failure, 0) > 0) {
      entries[count++] = {failure.op_context};
    } else {
      break;
    }
  }
  return entries.first(count);
}

class FabricLink final : public Link {
 public:
  FabricLink(const FabricLibrary& library, const rvt::IpAddress& address)
      : library_(library), address_(address), info_(nullptr, library.freeinfo) {}

  int Start(const std::string& provider);  // returns 0 or a negated libfabric error

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override;
  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  void Drain() override;
  bool Receive(PacketSink& sink) override;
  int descriptor() const override { return descriptor_; }
  LinkCapabilities capabilities() const override {
    return {.max_packet_bytes = info_->ep_attr->max_msg_size - kPrefixBytes,
            .receive_buffer_bytes = kReceiveBufferBytes};
  }

 private:
  int FindProvider(const std::string& provider);
  int OpenEndpoint(uint16_t port, Owned<fid_ep>& endpoint);
  void ReapSends();
  fi_addr_t PeerOf(const rvt::Endpoint& endpoint);
  bool TrySend(fid_ep* endpoint, fi_addr_t peer, const rvt::OutgoingPacket& packet);

  const FabricLibrary& library_;
  rvt::IpAddress address_;
  std::unique_ptr<fi_info, void (*)(fi_info*)> info_;
  Messages sends_{new Message[kSendsInFlight]};
  std::vector<Message*> free_sends_;
  std::vector<Messages> orphans_;  // of closed ports, until no completion can name them
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> sent_;
  Owned<fid_cq> received_;
  std::map<uint16_t, Port> ports_;
  std::map<rvt::Endpoint, fi_addr_t> peers_;
  int descriptor_ = -1;
};

int FabricLink::FindProvider(const std::string& provider) {
  const decltype(info_) hints(library_.dupinfo(nullptr), library_.freeinfo);
  if (!hints) return -FI_ENOMEM;
  hints->caps = FI_MSG;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->addr_format = address_.is_v4() ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  hints->ep_attr->type = FI_EP_DGRAM;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  fi_info* found = nullptr;
  const int result =
      library_.getinfo(kApiVersion, TextOf(address_).c_str(), "0", FI_SOURCE, hints.get(), &found);
  if (result == 0) info_.reset(found);
  return result;
}

int FabricLink::Start(const std::string& provider) {
  if (const int result = FindProvider(provider)) return result;
  fi_av_attr av = {.type = FI_AV_MAP, .count = kMaxPeers};
  fi_cq_attr sent = {.size = kSendsInFlight, .format = FI_CQ_FORMAT_MSG};
  fi_cq_attr received = {.size = 1 << 14, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
  const auto open_cq = [&](Owned<fid_cq>& cq, fi_cq_attr& attributes) {
    return OpenInto(
        cq, [&](auto made) { return fi_cq_open(domain_.get(), &attributes, made, nullptr); });
  };
  int result = OpenInto(
      fabric_, [&](auto made) { return library_.fabric(info_->fabric_attr, made, nullptr); });
  if (!result)
    result = OpenInto(
        domain_, [&](auto made) { return fi_domain(fabric_.get(), info_.get(), made, nullptr); });
  if (!result)
    result = OpenInto(addresses_,
                      [&](auto made) { return fi_av_open(domain_.get(), &av, made, nullptr); });
  if (!result) result = open_cq(sent_, sent);
  if (!result) result = open_cq(received_, received);
  if (!result) result = fi_control(&received_->fid, FI_GETWAIT, &descriptor_);
  for (size_t i = 0; i < kSendsInFlight; ++i) free_sends_.push_back(&sends_[i]);
  return result;
}

int FabricLink::OpenEndpoint(uint16_t port, Owned<fid_ep>& endpoint) {
  const SignalShelter shelter;
  const SocketAddress wanted = SocketAddress::Of({address_, port});
  std::memcpy(info_->src_addr, &wanted, std::min<size_t>(wanted.size(), info_->src_addrlen));
  int result = OpenInto(
      endpoint, [&](auto made) { return fi_endpoint(domain_.get(), info_.get(), made, nullptr); });
  if (!result) result = fi_ep_bind(endpoint.get(), &addresses_->fid, 0);
  if (!result) result = fi_ep_bind(endpoint.get(), &sent_->fid, FI_TRANSMIT);
  if (!result) result = fi_ep_bind(endpoint.get(), &received_->fid, FI_RECV);
  if (!result) result = fi_enable(endpoint.get());
  SocketAddress bound = {};
  size_t size = sizeof bound;
  if (!result) result = fi_getname(&endpoint->fid, &bound, &size);
  return result ? result : bound.endpoint().port;
}

int FabricLink::OpenPort(uint16_t wanted) {
  Port opened;
  const int port = OpenEndpoint(wanted, opened.endpoint);
  if (port < 0) return port > -FI_ERRNO_OFFSET ? port : -EIO;
  for (Message& message : std::span(opened.receives.get(), kReceivesPerPort)) {
    message.endpoint = opened.endpoint.get();
    message.port = port;
    PostReceive(message);
  }
  ports_[port] = std::move(opened);
  return port;
}

void FabricLink::ClosePort(uint16_t port) {
  auto closed = ports_.extract(port);
  if (!closed) return;
  Drain();
  Port& gone = closed.mapped();
  for (Message& message : std::span(gone.receives.get(), kReceivesPerPort))
    message.endpoint = nullptr;
  gone.endpoint.reset();
  orphans_.push_back(std::move(gone.receives));
}

fi_addr_t FabricLink::PeerOf(const rvt::Endpoint& endpoint) {
  if (const auto known = peers_.find(endpoint); known != peers_.end()) return known->second;
  if (peers_.size() == kMaxPeers) {
    fi_av_remove(addresses_.get(), &peers_.begin()->second, 1, 0);
    peers_.erase(peers_.begin());
  }
  const SocketAddress address = SocketAddress::Of(endpoint);
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(addresses_.get(), &address, 1, &peer, 0, nullptr) != 1) return FI_ADDR_NOTAVAIL;
  return peers_[endpoint] = peer;
}

void FabricLink::Send(std::span<const rvt::OutgoingPacket> packets) {
  for (const rvt::OutgoingPacket& packet : packets) {
    const auto port = ports_.find(packet.route.source.port);
    const fi_addr_t peer = PeerOf(packet.route.destination);
    if (port == ports_.end() || peer == FI_ADDR_NOTAVAIL) continue;
    for (int attempt = 0; !TrySend(port->second.endpoint.get(), peer, packet); ++attempt) {
      if (attempt == kSendAttempts) return;
      if (attempt > 0) sched_yield();
      ReapSends();
    }
  }
}

void FabricLink::ReapSends() {
  fi_cq_msg_entry entries[kSendsInFlight];
  for (const fi_cq_msg_entry& entry : Read(sent_.get(), entries)) {
    if (entry.op_context) free_sends_.push_back(static_cast<Message*>(entry.op_context));
  }
}

void FabricLink::Drain() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + kDrainPatience;
  for (ReapSends(); free_sends_.size() < kSendsInFlight && Clock::now() < end; ReapSends())
    usleep(100);
}

// False if it is worth trying again once some sends have finished.
bool FabricLink::TrySend(fid_ep* endpoint, fi_addr_t peer, const rvt::OutgoingPacket& packet) {
  if (packet.bytes.size() > capabilities().max_packet_bytes) return true;
  if (free_sends_.empty()) return false;
  Message& message = *free_sends_.back();
  std::ranges::copy(packet.route.source.ip.bytes, message.bytes);
  rvt::Store16(message.bytes + kAddressBytes, packet.route.source.port);
  message.bytes[kTrafficClassOffset] = packet.route.traffic_class;
  std::ranges::copy(packet.bytes, message.bytes + kPrefixBytes);
  const size_t size = kPrefixBytes + packet.bytes.size();
  const ssize_t result = fi_send(endpoint, message.bytes, size, nullptr, peer, &message);
  if (result == 0) free_sends_.pop_back();
  return result != -FI_EAGAIN;
}

bool FabricLink::Receive(PacketSink& sink) {
  fi_cq_msg_entry entries[kCompletionsPerRead];
  const auto completions = Read(received_.get(), entries);
  if (completions.empty()) {
    orphans_.clear();
    fid* queue = &received_->fid;
    return fi_trywait(fabric_.get(), &queue, 1) == -FI_EAGAIN;  // this also resets the descriptor
  }
  rvt::IncomingPacket packets[kCompletionsPerRead];
  size_t count = 0;
  for (const fi_cq_msg_entry& entry : completions) {
    const auto* message = static_cast<Message*>(entry.op_context);
    if (!message || !message->endpoint || entry.len < kPrefixBytes) continue;
    rvt::IncomingPacket& packet = packets[count++];
    packet.bytes = rvt::Bytes(message->bytes, entry.len).subspan(kPrefixBytes);
    std::copy_n(message->bytes, kAddressBytes, packet.route.source.ip.bytes.begin());
    packet.route.source.port = rvt::Load16(message->bytes + kAddressBytes);
    packet.route.traffic_class = message->bytes[kTrafficClassOffset];
    packet.route.destination = {address_, message->port};
  }
  sink.OnPackets({packets, count});
  for (const fi_cq_msg_entry& entry : completions) {
    if (entry.op_context) PostReceive(*static_cast<Message*>(entry.op_context));
  }
  return true;
}

}  // namespace

std::unique_ptr<Link> MakeFabricLink(const rvt::IpAddress& address, const std::string& provider,
                                     std::string& error) {
  std::unique_ptr<FabricLink> link;
  {
    const SignalShelter shelter;
    if (const FabricLibrary* library = FabricLibrary::Load(error)) {
      link = std::make_unique<FabricLink>(*library, address);
      if (const int result = link->Start(provider)) {
        error = "provider '" + provider + "' gives no datagram endpoint on " + TextOf(address) +
                " (" + library->strerror(-result) + "); see `fi_info -t FI_EP_DGRAM`";
        link.reset();
      }
    }
  }
  if (!link) errno = ENODEV;
  return link;
}

}  // namespace softrvt::provider

#endif
