#include "provider/link/udp/shortcut.h"

#include <sys/socket.h>

#include <algorithm>

#include "provider/link/socket_address.h"

namespace softrvt::provider {
namespace {

constexpr rvt::IpAddress kLoopback = rvt::IpAddress::V4(127, 0, 0, 1);
constexpr rvt::IpAddress kLoopbackBroadcast = rvt::IpAddress::V4(127, 255, 255, 255);

bool Bind(shim::PrivateFd& socket, const rvt::Endpoint& local) {
  const SocketAddress address = SocketAddress::Of(local);
  socket.Reset(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.valid() && bind(socket.get(), &address.any, address.size()) != 0) socket.Reset();
  return socket.valid();
}

bool Connect(const shim::PrivateFd& socket, const rvt::Endpoint& peer) {
  const SocketAddress address = SocketAddress::Of(peer);
  return connect(socket.get(), &address.any, address.size()) == 0;
}

// No manual promises it, so a scratch port sends itself a datagram this way.
bool KernelAllowsShortcuts() {
  shim::PrivateFd own, shortcut;
  SocketAddress bound = {}, sender = {};
  socklen_t size = sizeof bound;
  char byte = 0;
  return Bind(own, {kLoopback, 0}) && getsockname(own.get(), &bound.any, &size) == 0 &&
         Bind(shortcut, {kLoopbackBroadcast, bound.endpoint().port}) &&
         Connect(shortcut, bound.endpoint()) && send(shortcut.get(), &byte, 1, 0) == 1 &&
         recvfrom(own.get(), &byte, 1, 0, &sender.any, &size) == 1 &&
         sender.endpoint() == bound.endpoint();
}

}  // namespace

int Shortcut::Open(const rvt::Endpoint& source) {
  if (source.ip == kLoopback && KernelAllowsShortcuts() &&
      Bind(socket_, {kLoopbackBroadcast, source.port})) {
    source_ = source;
  }
  return socket_.get();
}

int Shortcut::SocketFor(std::span<const rvt::OutgoingPacket> packets) {
  const rvt::Route& route = packets.front().route;
  const auto shares_route = [&](const auto& packet) { return packet.route == route; };
  if (!socket_.valid() || route.source != source_ || route.destination.ip != kLoopback ||
      !std::ranges::all_of(packets.subspan(1), shares_route)) {
    return -1;
  }
  if (route.destination != candidate_) {
    candidate_ = route.destination;
    sends_to_candidate_ = 0;
  }
  if (candidate_ != peer_ && ++sends_to_candidate_ == kSendsToConnect) {
    peer_ = Connect(socket_, candidate_) ? candidate_ : rvt::Endpoint();
  }
  return candidate_ == peer_ ? socket_.get() : -1;
}

}  // namespace softrvt::provider
