#include "conformance/target/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

namespace softrvt::conformance {
namespace {

constexpr size_t kMaxLineBytes = 16 << 10;

}  // namespace

void ThrowErrno(const std::string& what) { throw TargetError(what + ": " + std::strerror(errno)); }

SocketAddress SocketAddress::Resolve(const std::string& host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  std::string host = host_and_port.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  uint16_t port = 0;
  const char* end = host_and_port.data() + host_and_port.size();
  const auto parsed = std::from_chars(host_and_port.data() + (colon + 1), end, port);
  if (colon == std::string::npos || host.empty() || parsed.ec != std::errc{} || parsed.ptr != end) {
    throw TargetError("expected HOST:PORT or [IPv6]:PORT, not `" + host_and_port + "`");
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    throw TargetError("cannot resolve " + host + ": " + gai_strerror(error));
  }
  SocketAddress address;
  std::memcpy(address.get(), found->ai_addr, std::min(found->ai_addrlen, size()));
  freeaddrinfo(found);
  return address.WithPort(port);
}

Gid SocketAddress::gid() const {
  Gid gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  if (family() == AF_INET6) {
    std::memcpy(gid.data(), &storage_.sin6_addr, gid.size());
  } else {
    std::memcpy(&gid[12],
                reinterpret_cast<const char*>(&storage_) + offsetof(sockaddr_in, sin_addr), 4);
  }
  return gid;
}

SocketAddress SocketAddress::WithPort(uint16_t port) const {
  SocketAddress address = *this;
  address.storage_.sin6_port = htons(port);
  return address;
}

std::string SocketAddress::ToString() const {
  char text[INET6_ADDRSTRLEN] = "";
  const bool ipv4 = family() == AF_INET;
  inet_ntop(family(), gid().data() + (ipv4 ? 12 : 0), text, sizeof text);
  return (ipv4 ? std::string(text) : "[" + std::string(text) + "]") + ":" + std::to_string(port());
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) ThrowErrno("cannot open a socket");
}

Socket::Socket(const SocketAddress& address, int type)
    : Socket(socket(address.family(), type | SOCK_CLOEXEC, 0)) {}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

SocketAddress Socket::LocalAddress() const {
  SocketAddress address;
  socklen_t size = address.size();
  if (getsockname(descriptor_, address.get(), &size) != 0) ThrowErrno("getsockname");
  return address;
}

void Socket::SetOption(int level, int name, int value) {
  if (setsockopt(descriptor_, level, name, &value, sizeof value) != 0) ThrowErrno("setsockopt");
}

void Socket::Send(const Message& message) {
  const std::string line = message.Format() + "\n";
  for (size_t done = 0; done < line.size();) {
    const ssize_t sent = send(descriptor_, &line[done], line.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) ThrowErrno("the agent's connection broke");
    if (sent > 0) done += sent;
  }
}

std::optional<Message> Socket::Receive() {
  while (unread_.find('\n') == std::string::npos) {
    char chunk[4096];
    const ssize_t size = recv(descriptor_, chunk, sizeof chunk, 0);
    if (size == 0) return std::nullopt;
    if (size < 0 && errno == EAGAIN)
      throw TargetError("the agent does not answer; is it serving another suite?");
    if (size < 0 && errno != EINTR) ThrowErrno("the agent's connection broke");
    if (size > 0) unread_.append(chunk, size);
    if (unread_.size() > kMaxLineBytes) throw TargetError("a message is too long");
  }
  const std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return Message::Parse(line);
}

}  // namespace softrvt::conformance
