#include "provider/link/udp/udp_link.h"

#include <net/if.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <utility>

#include "provider/link/mismatch.h"
#include "provider/link/udp/receiver.h"
#include "provider/link/udp/sender.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {
namespace {

constexpr int kSendBufferBytes = 4 << 20;
constexpr int kSocketsPerRead = 16;

bool SetOption(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

std::string InterfaceOf(const rvt::IpAddress& address) {
  if (IsLoopback(address)) return "lo";
  for (const InterfaceAddress& entry : ListInterfaceAddresses()) {
    if (entry.address == address) return entry.interface;
  }
  return "";
}

class UdpLink final : public Link {
 public:
  explicit UdpLink(const UdpOptions& options)
      : options_(options), receiver_(/*splits_shared=*/!options.standard_roce) {}

  // Learns what the kernel and the interface allow. False, with errno set, on failure.
  bool Start();

  int OpenPort(uint16_t port) override;
  void ClosePort(uint16_t port) override;
  bool IsOpen(const rvt::Endpoint& endpoint) const override;
  void Send(std::span<const rvt::OutgoingPacket> packets) override;
  bool Receive(PacketSink& sink) override;
  int descriptor() const override;
  LinkCapabilities capabilities() const override {
    return {max_packet_bytes_, !options_.standard_roce, receive_buffer_bytes_};
  }

 private:
  bool Bind(shim::PrivateFd& socket, uint16_t port) const;
  int SocketOf(uint16_t port) const;
  bool Enroll(int operation, uint16_t port) const;
  bool ReceiveFrom(uint16_t port, PacketSink& sink);
  [[gnu::cold]] bool ReportErrors(uint16_t port, PacketSink& sink);

  UdpOptions options_;
  uint32_t scope_ = 0;
  size_t max_packet_bytes_ = 0;
  size_t receive_buffer_bytes_ = 0;
  // It holds the sockets only while there are several: the kernel calls into a set for each
  // datagram that they send or receive, even when nobody is waiting.
  shim::PrivateFd epoll_;
  std::map<uint16_t, std::unique_ptr<shim::PrivateFd>> sockets_;
  std::optional<UdpSender> sender_;
  UdpReceiver receiver_;
  bool send_failed_ = false;
};

bool UdpLink::Start() {
  ifreq request = {};
  InterfaceOf(options_.address).copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (!options_.address.is_v4()) scope_ = if_nametoindex(request.ifr_name);

  shim::PrivateFd probe;
  epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_.valid() || !Bind(probe, 0)) return false;

  int granted = 0;
  socklen_t size = sizeof granted;
  getsockopt(probe.get(), SOL_SOCKET, SO_RCVBUF, &granted, &size);
  receive_buffer_bytes_ = granted;

  constexpr int kEthernetMtu = 1500;
  const int mtu = ioctl(probe.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : kEthernetMtu;
  const bool v4 = options_.address.is_v4();
  max_packet_bytes_ = mtu - (v4 ? 20 : 40) - sizeof(udphdr);
  sender_.emplace(UdpSender::Options{
      .segmentation = options_.offloads && SetOption(probe.get(), SOL_UDP, UDP_SEGMENT, 0),
      .max_segment_bytes = max_packet_bytes_,
      .share_datagrams = options_.offloads && !options_.standard_roce,
      .seal_ip_ids = options_.standard_roce && v4,
      .scope = scope_});
  return true;
}

bool UdpLink::Bind(shim::PrivateFd& socket, uint16_t port) const {
  const SocketAddress address = SocketAddress::Of({options_.address, port}, scope_);
  socket.Reset(::socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket.valid()) return false;
  const int fd = socket.get();
  SetOption(fd, SOL_SOCKET, SO_RCVBUF, options_.receive_buffer_bytes);
  SetOption(fd, SOL_SOCKET, SO_SNDBUF, kSendBufferBytes);
  if (options_.offloads) SetOption(fd, SOL_UDP, UDP_GRO, 1);
  if (options_.address.is_v4()) {
    SetOption(fd, SOL_IP, IP_RECVERR, 1);
    SetOption(fd, SOL_IP, IP_RECVTOS, 1);
    // Forcing DF makes the IP ID 0, as RoCE needs, and spares the kernel the choice of one. But a
    // packet too long for the path then fails rather than fragments.
    const bool always_fits =
        IsLoopback(options_.address) && max_packet_bytes_ >= rvt::kMaxPacketBytes;
    if (options_.standard_roce || always_fits) {
      SetOption(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    }
  } else {
    SetOption(fd, SOL_IPV6, IPV6_RECVERR, 1);
    SetOption(fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
    if (options_.standard_roce) SetOption(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);  // as RoCE sends it
  }
  return bind(fd, &address.any, address.size()) == 0;
}

int UdpLink::OpenPort(uint16_t port) {
  auto socket = std::make_unique<shim::PrivateFd>();
  SocketAddress bound = {};
  socklen_t size = sizeof bound;
  if (!Bind(*socket, port) || getsockname(socket->get(), &bound.any, &size) != 0) return -errno;
  port = bound.endpoint().port;
  const uint16_t lone = sockets_.size() == 1 ? sockets_.begin()->first : 0;
  sockets_[port] = std::move(socket);
  if (sockets_.size() == 1) return port;
  if (Enroll(EPOLL_CTL_ADD, port) && (lone == 0 || Enroll(EPOLL_CTL_ADD, lone))) return port;
  const int error = errno;
  ClosePort(port);
  return -error;
}

void UdpLink::ClosePort(uint16_t port) {
  // A child between vfork and exec shares the socket, so closing alone may not leave the set.
  Enroll(EPOLL_CTL_DEL, port);
  sockets_.erase(port);
  if (sockets_.size() == 1) Enroll(EPOLL_CTL_DEL, sockets_.begin()->first);
}

// With SO_REUSEADDR, which no port of ours has, two who ask at once do not see each other.
bool UdpLink::IsOpen(const rvt::Endpoint& endpoint) const {
  const SocketAddress address = SocketAddress::Of(endpoint, scope_);
  const shim::PrivateFd probe(socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return SetOption(probe.get(), SOL_SOCKET, SO_REUSEADDR, 1) &&
         bind(probe.get(), &address.any, address.size()) != 0 && errno == EADDRINUSE;
}

bool UdpLink::Enroll(int operation, uint16_t port) const {
  epoll_event interest = {.events = EPOLLIN, .data = {.u64 = port}};
  return epoll_ctl(epoll_.get(), operation, SocketOf(port), &interest) == 0;
}

int UdpLink::descriptor() const {
  return sockets_.size() == 1 ? sockets_.begin()->second->get() : epoll_.get();
}

int UdpLink::SocketOf(uint16_t port) const {
  const auto found = sockets_.find(port);
  return found == sockets_.end() ? -1 : found->second->get();
}

void UdpLink::Send(std::span<const rvt::OutgoingPacket> packets) {
  while (!packets.empty()) {
    const uint16_t port = packets.front().route.source.port;
    const auto end = std::ranges::find_if(
        packets, [port](const auto& packet) { return packet.route.source.port != port; });
    const std::span from_port(packets.begin(), end);
    const int socket = SocketOf(port);
    if (socket >= 0 && !sender_->Send(socket, from_port)) send_failed_ = true;
    packets = {end, packets.end()};
  }
}

bool UdpLink::Receive(PacketSink& sink) {
  if (sockets_.empty()) return false;
  // A send that fails has taken the socket's error, so a read would not hear of the report.
  const bool may_have_reports = std::exchange(send_failed_, false);
  if (sockets_.size() == 1) {
    const uint16_t port = sockets_.begin()->first;
    if (may_have_reports) ReportErrors(port, sink);
    return ReceiveFrom(port, sink);
  }
  epoll_event ready[kSocketsPerRead];
  const int count = epoll_wait(epoll_.get(), ready, kSocketsPerRead, 0);
  for (int i = 0; i < count; ++i) {
    const auto port = static_cast<uint16_t>(ready[i].data.u64);
    if (ready[i].events & EPOLLERR) ReportErrors(port, sink);
    if (ready[i].events & EPOLLIN) ReceiveFrom(port, sink);
  }
  return count > 0;
}

bool UdpLink::ReceiveFrom(uint16_t port, PacketSink& sink) {
  const int socket = SocketOf(port);
  if (socket < 0) return false;
  const auto packets = receiver_.Read(socket, {options_.address, port});
  if (packets.empty()) return errno != EAGAIN && ReportErrors(port, sink);
  if (IsLinkNotice(packets.front().bytes)) [[unlikely]] {
    OnLinkMismatch(packets.front(), options_.name, *this, sink);
    sink.OnPackets(packets.subspan(1));
    return true;
  }
  sink.OnPackets(packets);
  return true;
}

bool UdpLink::ReportErrors(uint16_t port, PacketSink& sink) {
  // The sink may close the port, so its socket is looked up each time.
  while (const auto report = receiver_.ReadUnreachable(SocketOf(port), {options_.address, port})) {
    sink.OnUnreachable(report->route, report->start);
  }
  return errno == EAGAIN;  // the socket is sound, and packets may wait behind the reports
}

}  // namespace

std::unique_ptr<Link> MakeUdpLink(const UdpOptions& options) {
  auto link = std::make_unique<UdpLink>(options);
  return link->Start() ? std::move(link) : nullptr;
}

}  // namespace softrvt::provider
