// Making and connecting sockets. On loopback the kernel delivers within the sender's call, once
// everything that would make it wait for a timer of its own is switched off.
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>

#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"
#include "replay/guest/text.h"

namespace softrvt::replay {
namespace {

int Option(int fd, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  Kernel(SYS_getsockopt, fd, level, name, &value, &size);
  return value;
}

void SetOption(int fd, int level, int name, int value) {
  Kernel(SYS_setsockopt, fd, level, name, &value, sizeof value);
}

// The port is at the same place in both families.
union Address {
  sockaddr_in6 v6;
  sockaddr_in v4;

  bool IsInternet() const { return v4.sin_family == AF_INET || v4.sin_family == AF_INET6; }
};

Address AddressIn(const Call& call) {
  Address address = {};
  if (call.argument[1] && call.Int(2) > 0) {
    __builtin_memcpy(&address, call.Pointer<void>(1),
                     std::min<size_t>(call.Int(2), sizeof address));
  }
  return address;
}

long Create(Call& call) {
  const long result = call.PassOn();
  const int fd = static_cast<int>(result);
  if (fd < 0 || call.Int(0) == AF_NETLINK || Option(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP) {
    return result;
  }
  // No Nagle, no pacing, and no buffers that grow with the real round-trip time.
  constexpr int kBufferBytes = 200 << 10;  // within the kernel's default limit
  constexpr std::string_view kUnpaced = "reno";
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(fd, SOL_SOCKET, SO_SNDBUF, kBufferBytes);
  SetOption(fd, SOL_SOCKET, SO_RCVBUF, kBufferBytes);
  Kernel(SYS_setsockopt, fd, IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  return result;
}

long Configure(Call& call) {
  const int name = call.Int(2);
  const bool delays = call.Int(1) == IPPROTO_TCP &&
                      (name == TCP_NODELAY || name == TCP_CORK || name == TCP_CONGESTION);
  return delays && Option(call.Int(0), SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP ? 0 : call.PassOn();
}

// The kernel would pick a port at random.
long BindToFreePort(int fd, Address address, socklen_t size) {
  constexpr uint64_t kFirstPort = 32768, kPorts = 28000;
  long result = -EADDRINUSE;
  for (uint64_t tries = 0; tries < kPorts && result == -EADDRINUSE; ++tries) {
    const uint64_t port = kFirstPort + (job->seed * 997 % kPorts + job->ports_picked++) % kPorts;
    address.v4.sin_port = __builtin_bswap16(port);
    result = Kernel(SYS_bind, fd, &address, size);
  }
  return result;
}

void BindIfUnbound(int fd) {
  Address own = {};
  socklen_t size = sizeof own;
  if (Kernel(SYS_getsockname, fd, &own, &size) == 0 && own.IsInternet() && own.v4.sin_port == 0) {
    BindToFreePort(fd, own, size);
  }
}

long Bind(Call& call) {
  const Address address = AddressIn(call);
  if (!address.IsInternet() || address.v4.sin_port != 0) return call.PassOn();
  return BindToFreePort(call.Int(0), address, std::min<socklen_t>(call.Int(2), sizeof address));
}

long Listen(Call& call) {
  BindIfUnbound(call.Int(0));
  SchedulingPoint();
  return call.PassOn();
}

// Waits on it may end in real time, so they are no deadlock.
void MarkAsOutside(int fd) {
  struct stat status = {};
  const auto free = std::ranges::find(job->outside_files, FileId());
  if (Kernel(SYS_fstat, fd, &status) == 0 && free != job->outside_files.end()) {
    *free = {status.st_dev, status.st_ino};
  }
}

void RaiseOutsideAddress(int fd, const Address& address) {
  MarkAsOutside(fd);
  std::array<char, 64> name;
  Text text(name);
  if (address.v4.sin_family == AF_INET) {
    const uint32_t host = __builtin_bswap32(address.v4.sin_addr.s_addr);
    for (int shift = 24; shift >= 0; shift -= 8)
      text.Number(host >> shift & 255) << (shift ? "." : "");
  } else {
    for (int i = 0; i < 8; ++i) {
      text.Number(__builtin_bswap16(address.v6.sin6_addr.s6_addr16[i]), 16) << (i < 7 ? ":" : "");
    }
  }
  (text << " port ").Number(__builtin_bswap16(address.v4.sin_port));
  Raise(Notice::kOutsideAddress, name.data());
}

// A connection to this host has the same address at both ends, or a loopback one.
bool LeavesHost(int fd, const Address& peer) {
  Address own = {};
  socklen_t size = sizeof own;
  Kernel(SYS_getsockname, fd, &own, &size);
  if (peer.v4.sin_family == AF_INET) {
    const uint32_t host = __builtin_bswap32(peer.v4.sin_addr.s_addr);
    return host != 0 && host >> 24 != IN_LOOPBACKNET &&
           own.v4.sin_addr.s_addr != peer.v4.sin_addr.s_addr;
  }
  return !IN6_IS_ADDR_UNSPECIFIED(&peer.v6.sin6_addr) &&
         !IN6_ARE_ADDR_EQUAL(&own.v6.sin6_addr, &peer.v6.sin6_addr);
}

// A Unix socket with a path reaches past the network namespace.
void CheckUnixPeer(const Call& call) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  Kernel(SYS_getsockopt, call.Int(0), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const auto is_peer = [&](const Process& each) { return each.pid == peer.pid; };
  if (Option(call.Int(0), SOL_SOCKET, SO_TYPE) == SOCK_DGRAM ||
      std::ranges::any_of(job->processes.all(), is_peer)) {
    return;
  }
  const std::string_view path(call.Pointer<sockaddr_un>(1)->sun_path,
                              call.Int(2) - offsetof(sockaddr_un, sun_path));
  MarkAsOutside(call.Int(0));
  Raise(Notice::kOutsideAddress, {path.begin() + path.starts_with('\0'), path.end()});
}

long Connect(Call& call) {
  const int fd = call.Int(0);
  const Address peer = AddressIn(call);
  const bool blocks = IsBlocking(fd);
  const Wait wait = {.deadline = SocketDeadline(fd, SO_SNDTIMEO), .descriptor = fd};
  if (peer.IsInternet()) BindIfUnbound(fd);
  long result = Await(call, wait, [&] {
    const long outcome = PassOnWithoutBlocking(call, fd);
    const bool pending = outcome == -EAGAIN || outcome == -EINPROGRESS || outcome == -EALREADY;
    if (outcome == -EINPROGRESS) {
      if (LeavesHost(fd, peer)) RaiseOutsideAddress(fd, peer);
      pollfd handshake = {fd, POLLOUT};
      Kernel(SYS_poll, &handshake, 1, 200);  // in real time, should the kernel have put it off
      Stir(*job, kDescriptors);
      if (blocks && handshake.revents) return PassOnWithoutBlocking(call, fd);
    }
    return pending && blocks ? kNotYet : outcome;
  });
  if (result == kTimedOut) result = -EINPROGRESS;
  // Programs connect a UDP socket only to learn their own address.
  if (result == -ENETUNREACH && Option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM) {
    RaiseOutsideAddress(fd, peer);
  }
  if (result == 0 && peer.v4.sin_family == AF_UNIX) CheckUnixPeer(call);
  if (result == 0 || result == -EINPROGRESS) Publish(kDescriptors);
  if (result == -ECONNREFUSED || result == -ENOENT) Idle(call.name, fd);
  return result;
}

long Accept(Call& call) {
  const int fd = call.Int(0);
  const Nanos deadline = SocketDeadline(fd, SO_RCVTIMEO);
  const Wait wait = {.deadline = deadline, .descriptor = fd, .restartable = deadline == kNever};
  const long result = Await(call, wait, [&] {
    const long outcome = PassOnWithoutBlocking(call, fd);
    return outcome == -EAGAIN && IsBlocking(fd) ? kNotYet : outcome;
  });
  if (result >= 0) Publish(kDescriptors);
  if (result == -EAGAIN) Idle(call.name, fd);
  return result == kTimedOut ? -EAGAIN : result;
}

long Shutdown(Call& call) {
  const long result = call.PassOn();
  if (result == 0) Publish(kDescriptors);
  return result;
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(socket, Create),   SOFTRVT_CALL(setsockopt, Configure),
    SOFTRVT_CALL(bind, Bind),       SOFTRVT_CALL(listen, Listen),
    SOFTRVT_CALL(connect, Connect), SOFTRVT_CALL(accept, Accept),
    SOFTRVT_CALL(accept4, Accept),  SOFTRVT_CALL(shutdown, Shutdown),
};

}  // namespace

Nanos SocketDeadline(int fd, int option) {
  timeval timeout = {};
  socklen_t size = sizeof timeout;
  Kernel(SYS_getsockopt, fd, SOL_SOCKET, option, &timeout, &size);
  const Nanos length = ToNanos(ToTimespec(timeout));
  return length == 0 ? kNever : After(*job, length);
}

void SettleSocket(int fd, bool after_receiving) {
  if (after_receiving) return SetOption(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
  // Bytes that are unsent while others are unacknowledged will leave with a delayed ACK.
  constexpr int kLongestDelayMs = 300;
  const timespec pause = {.tv_nsec = kMillisecond};
  for (int waited = 0; waited < kLongestDelayMs; ++waited) {
    int unsent = 0, queued = 0;
    if (Kernel(SYS_ioctl, fd, SIOCOUTQNSD, &unsent) != 0 || unsent == 0) return;
    if (Kernel(SYS_ioctl, fd, SIOCOUTQ, &queued) != 0 || queued == unsent) return;
    Kernel(SYS_nanosleep, &pause);
  }
}

std::span<const Handler> SocketCalls() { return kCalls; }

}  // namespace softrvt::replay
