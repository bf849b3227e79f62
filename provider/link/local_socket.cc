#include "provider/link/local_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

namespace softrvt::provider::local {
namespace {

struct Address {
  explicit Address(const std::string& name) {
    size += name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address = {AF_UNIX};
  socklen_t size = offsetof(sockaddr_un, sun_path) + 1;
};

int NewSocket(int type) { return socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

int GiveUp(int descriptor, int error) {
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

int Listen(const std::string& name, int type) {
  const Address address(name);
  const int listener = NewSocket(type);
  if (listener < 0) return -1;
  const bool listens =
      bind(listener, address.get(), address.size) == 0 && listen(listener, SOMAXCONN) == 0;
  return listens ? listener : GiveUp(listener, errno);
}

int Connect(const std::string& name, int type) {
  const Address address(name);
  const int connection = NewSocket(type);
  if (connection < 0) return -1;
  if (connect(connection, address.get(), address.size) != 0) return GiveUp(connection, errno);
  return IsSameUser(connection) ? connection : GiveUp(connection, ECONNREFUSED);
}

int Accept(int listener) {
  for (;;) {
    const int connection = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection < 0 || IsSameUser(connection)) return connection;
    close(connection);
  }
}

}  // namespace softrvt::provider::local
