// The sockets between the suite and the agent. Everything here throws TargetError.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <utility>

#include "conformance/peer/icrc.h"
#include "conformance/target/message.h"

namespace softrvt::conformance {

[[noreturn]] void ThrowErrno(const std::string& what);

// An IPv4 or IPv6 address and a port.
class SocketAddress {
 public:
  static SocketAddress Resolve(const std::string& host_and_port);  // "HOST:PORT" or "[IPv6]:PORT"

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  static constexpr socklen_t size() { return sizeof(sockaddr_in6); }
  int family() const { return storage_.sin6_family; }

  Gid gid() const;
  uint16_t port() const { return ntohs(storage_.sin6_port); }
  SocketAddress WithPort(uint16_t port) const;
  std::string ToString() const;

 private:
  sockaddr_in6 storage_{};  // a sockaddr_in has its family and port in the same places
};

class Socket {
 public:
  explicit Socket(int descriptor);
  Socket(const SocketAddress& address, int type);
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Socket();

  int descriptor() const { return descriptor_; }
  SocketAddress LocalAddress() const;
  void SetOption(int level, int name, int value);

  // One message is one line.
  void Send(const Message& message);
  std::optional<Message> Receive();  // empty once the other side has closed

 private:
  int descriptor_;
  std::string unread_;
};

}  // namespace softrvt::conformance
