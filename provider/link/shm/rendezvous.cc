#include "provider/link/shm/rendezvous.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "provider/link/local_socket.h"
#include "provider/link/socket_address.h"

namespace softrvt::provider::shm {
namespace {

// It is part of each name, so that builds whose rings differ never meet.
constexpr int kLayout = 1;

std::string NameOf(const rvt::Endpoint& port) {
  return "softrvt-shm" + std::to_string(kLayout) + "-" + TextOf(port.ip) + ":" +
         std::to_string(port.port);
}

// The writer's address, with the ring's file beside it.
struct Offer {
  explicit Offer(rvt::IpAddress& source) : data{source.bytes.data(), source.bytes.size()} {}
  Offer(const Offer&) = delete;

  iovec data;
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {nullptr, 0, &data, 1, control, CMSG_LEN(sizeof(int))};
};

void CloseKeepingErrno(int descriptor) {
  const int error = errno;
  close(descriptor);
  errno = error;
}

}  // namespace

int Listen(const rvt::Endpoint& port) { return local::Listen(NameOf(port), SOCK_STREAM); }
int Connect(const rvt::Endpoint& port) { return local::Connect(NameOf(port), SOCK_STREAM); }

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
  CloseKeepingErrno(file);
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
  CloseKeepingErrno(file);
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
