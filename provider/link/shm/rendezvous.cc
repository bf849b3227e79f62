#include "provider/link/shm/rendezvous.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>

#include "provider/link/socket_address.h"

namespace softrvt::provider::shm {
namespace {

// It is part of each name, so that builds whose rings differ never meet.
constexpr int kLayout = 1;

struct Name {
  explicit Name(const rvt::Endpoint& port) {
    size += std::snprintf(&address.sun_path[1], sizeof address.sun_path - 1, "softrvt-shm%d-%s:%u",
                          kLayout, TextOf(port.ip).c_str(), port.port);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address = {AF_UNIX};
  socklen_t size = offsetof(sockaddr_un, sun_path) + 1;
};

// The writer's address, with the ring's file beside it.
struct Offer {
  explicit Offer(rvt::IpAddress& source) : data{source.bytes.data(), source.bytes.size()} {}
  Offer(const Offer&) = delete;

  iovec data;
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {nullptr, 0, &data, 1, control, CMSG_LEN(sizeof(int))};
};

int NewSocket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

// Returns -1, and keeps errno.
int Close(int descriptor) {
  const int error = errno;
  close(descriptor);
  errno = error;
  return -1;
}

bool IsSameUser(int connection) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

int Listen(const rvt::Endpoint& port) {
  const Name name(port);
  const int listener = NewSocket();
  if (listener < 0) return -1;
  const bool listens =
      bind(listener, name.get(), name.size) == 0 && listen(listener, SOMAXCONN) == 0;
  return listens ? listener : Close(listener);
}

int Connect(const rvt::Endpoint& port) {
  const Name name(port);
  const int connection = NewSocket();
  if (connection < 0) return -1;
  if (connect(connection, name.get(), name.size) != 0) return Close(connection);
  if (IsSameUser(connection)) return connection;
  errno = ECONNREFUSED;
  return Close(connection);
}

int Accept(int listener) {
  for (;;) {
    const int connection = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection < 0 || IsSameUser(connection)) return connection;
    close(connection);
  }
}

std::unique_ptr<RingMemory> OfferRing(int connection, size_t bytes, const rvt::IpAddress& source) {
  const int file = RingMemory::CreateFile(bytes);
  if (file < 0) return nullptr;
  std::unique_ptr<RingMemory> memory = RingMemory::Map(file);
  rvt::IpAddress address = source;
  Offer offer(address);
  cmsghdr* const rights = CMSG_FIRSTHDR(&offer.message);
  *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  if (memory && sendmsg(connection, &offer.message, MSG_NOSIGNAL) < 0) memory.reset();
  Close(file);
  return memory;
}

std::unique_ptr<RingMemory> TakeRing(int connection, rvt::IpAddress& source) {
  Offer offer(source);
  const ssize_t size = recvmsg(connection, &offer.message, MSG_CMSG_CLOEXEC);
  if (size < 0) return nullptr;
  const cmsghdr* const rights = CMSG_FIRSTHDR(&offer.message);
  errno = offer.message.msg_flags & MSG_CTRUNC ? EMFILE : ECONNRESET;
  if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int))) {
    return nullptr;
  }
  int file = -1;
  std::memcpy(&file, CMSG_DATA(rights), sizeof file);
  std::unique_ptr<RingMemory> memory =
      size == sizeof source.bytes ? RingMemory::Map(file) : nullptr;
  Close(file);
  return memory;
}

bool RingBell(int connection) {
  return send(connection, "", 1, MSG_NOSIGNAL) == 1 || errno == EAGAIN;
}

void SilenceBell(int connection) {
  char rings[64];
  recv(connection, rings, sizeof rings, 0);
}

}  // namespace softrvt::provider::shm
