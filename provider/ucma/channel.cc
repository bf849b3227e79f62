#include "provider/ucma/channel.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace softrvt::provider::ucma {

int Channel::Open() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return -errno;
  writer_.Reset(ends[1]);
  return ends[0];
}

void Channel::Push(const PendingEvent& event) {
  events_.push_back(event);
  // One byte for each event wakes an edge-triggered epoll. A full socket is readable already.
  send(writer_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<PendingEvent> Channel::Pop(int reader) {
  std::optional<PendingEvent> event;
  if (!events_.empty()) {
    event = events_.front();
    events_.pop_front();
  }
  SilenceIfEmpty(reader);
  return event;
}

std::deque<PendingEvent> Channel::Withdraw(uint32_t owner, int reader) {
  std::deque<PendingEvent> withdrawn;
  const auto is_owned = [owner](const PendingEvent& event) { return event.owner == owner; };
  std::ranges::copy_if(events_, std::back_inserter(withdrawn), is_owned);
  if (std::erase_if(events_, is_owned) > 0) SilenceIfEmpty(reader);
  return withdrawn;
}

void Channel::WithdrawJoin(uint32_t membership, int reader) {
  const auto is_it = [&](const PendingEvent& event) { return event.membership == membership; };
  if (std::erase_if(events_, is_it) > 0) SilenceIfEmpty(reader);
}

int Channel::Wait(int reader) {
  char byte = 0;
  const ssize_t received = recv(reader, &byte, 1, MSG_PEEK);
  if (received < 0) return errno;
  return received == 0 ? ENODEV : 0;
}

void Channel::SilenceIfEmpty(int reader) {
  if (!events_.empty()) return;
  char bytes[256];
  while (recv(reader, bytes, sizeof bytes, MSG_DONTWAIT) == sizeof bytes) {
  }
}

}  // namespace softrvt::provider::ucma
