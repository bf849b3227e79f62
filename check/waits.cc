#include "check/waits.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <optional>

namespace softrvt::check {
namespace {

constexpr size_t kMaxAnswerBytes = 128 << 10;  // within a socket's default send buffer

struct Address {
  sockaddr_un name{.sun_family = AF_UNIX};
  socklen_t size = sizeof name.sun_family;  // binding to this has the kernel pick a name

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

Address AddressOf(pid_t pid) {
  Address address;
  const std::string name = "softrvt-waits-" + std::to_string(pid);
  address.size += 1 + name.copy(address.name.sun_path + 1, name.size());
  return address;
}

int OpenAt(const Address& address, int flags) {
  const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | flags, 0);
  const int on = 1;
  if (fd < 0 || (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) == 0 &&
                 bind(fd, address.get(), address.size) == 0)) {
    return fd;
  }
  close(fd);
  return -1;
}

struct Datagram {
  std::string text;
  Address from;
  ucred sender{};
};

std::optional<Datagram> Receive(int fd, size_t max_bytes) {
  Datagram datagram{.text = std::string(max_bytes, '\0')};
  iovec data{datagram.text.data(), max_bytes};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];  // with no room for descriptors
  msghdr message{&datagram.from.name, sizeof datagram.from.name, &data, 1, control, sizeof control};
  const ssize_t size = recvmsg(fd, &message, 0);
  const cmsghdr* header = size < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS) return std::nullopt;
  std::memcpy(&datagram.sender, CMSG_DATA(header), sizeof(ucred));
  datagram.text.resize(size);
  datagram.from.size = message.msg_namelen;
  return datagram;
}

}  // namespace

int OpenWaitsSocket() { return OpenAt(AddressOf(getpid()), SOCK_NONBLOCK); }

void AnswerWaitsQuery(int socket, const std::function<std::string()>& describe) {
  const std::optional<Datagram> query = Receive(socket, 0);
  if (!query || (query->sender.uid != geteuid() && query->sender.uid != 0)) return;
  std::string text = describe();
  if (text.size() > kMaxAnswerBytes) {
    constexpr std::string_view kCut = "and more\n";
    text.erase(text.rfind('\n', kMaxAnswerBytes - kCut.size() - 1) + 1).append(kCut);
  }
  sendto(socket, text.data(), text.size(), MSG_NOSIGNAL, query->from.get(), query->from.size);
}

WaitsAnswer AskForWaits(pid_t pid, std::chrono::seconds patience) {
  using enum WaitsAnswer::Outcome;
  const int fd = OpenAt(Address(), 0);
  const timeval limit{.tv_sec = patience.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(fd, SOL_SOCKET, option, &limit, sizeof limit);
  }
  const Address address = AddressOf(pid);
  WaitsAnswer answer;
  if (connect(fd, address.get(), address.size) != 0) {
    if (errno == ECONNREFUSED) answer.outcome = kNoDevice;
  } else if (send(fd, "", 0, MSG_NOSIGNAL) == 0) {
    const std::optional<Datagram> reply = Receive(fd, kMaxAnswerBytes);
    if (reply && reply->sender.pid == pid) answer = {kAnswered, reply->text};  // anyone may bind it
  }
  close(fd);
  return answer;
}

}  // namespace softrvt::check
