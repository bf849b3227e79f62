#include "provider/xrc/exchange.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <valgrind/memcheck.h>

#include <cerrno>
#include <cstring>
#include <type_traits>

#include "provider/link/local_socket.h"

namespace softrvt::provider::xrc {
namespace {

using std::chrono::milliseconds;

constexpr size_t kMaxBacklog = 4096;  // far more packets than a requester's window
constexpr int kMessagesPerRead = 64;
constexpr int kReadsPerDrain = 256;
// A full socket is tried again soon, and ever less often if its reader has stopped.
constexpr rvt::Duration kShortestFlushInterval = std::chrono::microseconds(50);
constexpr rvt::Duration kLongestFlushInterval = milliseconds(50);
constexpr milliseconds kCallPatience = std::chrono::seconds(10);

static_assert(std::is_trivially_copyable_v<Message>);

struct Datagram {
  Datagram() = default;
  Datagram(const Message& head, rvt::Bytes packet) : message(head), size(sizeof head) {
    VALGRIND_MAKE_MEM_DEFINED(&message, sizeof message);  // its padding
    size += std::ranges::copy(packet, payload).out - payload;
  }

  rvt::Bytes bytes() const { return {reinterpret_cast<const uint8_t*>(&message), size}; }
  rvt::Bytes packet() const { return bytes().subspan(sizeof message); }
  // Returns 0 or an errno: EAGAIN if none has arrived, and ECONNREFUSED if none will.
  int Receive(int socket) {
    const ssize_t count = recv(socket, &message, offsetof(Datagram, size), 0);
    if (count < 0 && errno == EAGAIN) return EAGAIN;
    size = count;
    return count >= static_cast<ssize_t>(sizeof message) ? 0 : ECONNREFUSED;
  }

  Message message;
  uint8_t payload[rvt::kMaxPacketBytes];
  size_t size = 0;
};

// False if the socket is full. A hang-up is left for the reader to find.
bool TrySend(int socket, rvt::Bytes bytes) {
  return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

}  // namespace

void Channel::Send(const Message& message, rvt::Bytes packet) {
  const Datagram datagram(message, packet);
  Flush();
  if (backlog_.empty() && TrySend(socket_.get(), datagram.bytes())) return;
  if (!packet.empty() && backlog_.size() >= kMaxBacklog) return;
  backlog_.emplace_back(datagram.bytes().begin(), datagram.bytes().end());
  exchange_.OnBacklog();
}

bool Channel::Flush() {
  const size_t before = backlog_.size();
  while (!backlog_.empty() && TrySend(socket_.get(), backlog_.front())) backlog_.pop_front();
  return backlog_.size() < before;
}

void Exchange::OnBacklog() {
  flush_interval_ = kShortestFlushInterval;
  next_flush_ = std::min(next_flush_, device_.engine().now() + flush_interval_);
}

void Exchange::RunTimers() {
  if (next_flush_ > device_.engine().now()) return;
  bool moved = false, left = false;
  for (const auto& [id, channel] : channels_) {
    moved |= channel->Flush();
    left |= !channel->backlog_.empty();
  }
  flush_interval_ =
      moved ? kShortestFlushInterval : std::min(2 * flush_interval_, kLongestFlushInterval);
  next_flush_ = left ? device_.engine().now() + flush_interval_ : rvt::kNever;
}

int Exchange::Listen(uint16_t port) {
  if (ListensAt(port)) return 0;
  if (!epoll_.valid()) {
    epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll_.valid()) return errno;
    const int error =
        device_.scheduler().Watch(epoll_.get(), Scheduler::Trigger::kLevel, [this] { ServeOne(); });
    if (error) return epoll_.Reset(), error;
  }
  Channel* listener = Adopt(local::Listen(NameOf(port), SOCK_SEQPACKET), /*listens=*/true);
  if (!listener) return errno;
  by_port_[port] = listener;
  return 0;
}

bool Exchange::ListensAt(uint16_t port) const {
  const auto found = by_port_.find(port);
  return found != by_port_.end() && found->second->listens_;
}

Channel* Exchange::ChannelTo(uint16_t port) {
  if (ListensAt(port)) return errno = ECONNREFUSED, nullptr;
  if (const auto found = by_port_.find(port); found != by_port_.end()) return found->second;
  Channel* channel = Adopt(local::Connect(NameOf(port), SOCK_SEQPACKET));
  if (channel) by_port_[port] = channel;
  return channel;
}

Channel* Exchange::Adopt(int socket, bool listens) {
  if (socket < 0) return nullptr;
  std::unique_ptr<Channel> channel(new Channel(*this, socket));
  channel->listens_ = listens;
  // A listener that is out of descriptors would otherwise stay readable for ever.
  epoll_event interest = {.events = listens ? EPOLLIN | EPOLLET : EPOLLIN,
                          .data = {.u64 = ++last_id_}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &interest) != 0) return nullptr;
  return (channels_[last_id_] = std::move(channel)).get();
}

void Exchange::Drain() {
  for (int reads = 0; reads < kReadsPerDrain && ServeOne();) ++reads;
}

bool Exchange::ServeOne() {
  epoll_event ready = {};
  if (!epoll_.valid() || epoll_wait(epoll_.get(), &ready, 1, 0) != 1) return false;
  const auto found = channels_.find(uint64_t{ready.data.u64});
  if (found == channels_.end()) return true;
  Channel& channel = *found->second;
  if (channel.listens_) {
    while (Adopt(local::Accept(channel.socket_.get()))) continue;
  } else if (!Read(channel)) {
    Remove(found->first);
  }
  receiver_.OnBatchEnd();
  return true;
}

bool Exchange::Read(Channel& channel) {
  Datagram datagram;
  for (int count = 0; count < kMessagesPerRead; ++count) {
    if (const int error = datagram.Receive(channel.socket_.get())) return error == EAGAIN;
    receiver_.OnMessage(channel, datagram.message, datagram.packet());
  }
  return true;
}

void Exchange::Remove(uint64_t id) {
  const std::unique_ptr<Channel> channel = std::move(channels_.extract(id).mapped());
  std::erase_if(by_port_, [&](const auto& entry) { return entry.second == channel.get(); });
  // Closing is not enough while a child that has yet to exec holds a copy.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, channel->socket_.get(), nullptr);
  receiver_.OnHangUp(*channel);
}

int Exchange::Call(Message& message) const {
  const shim::PrivateFd socket(local::Connect(NameOf(BlockOf(message.qpn)), SOCK_SEQPACKET));
  if (!socket.valid()) return errno;
  TrySend(socket.get(), Datagram(message, {}).bytes());
  const auto deadline = std::chrono::steady_clock::now() + kCallPatience;
  Datagram reply;
  int error = EAGAIN;
  while (error == EAGAIN && std::chrono::steady_clock::now() < deadline) {
    pollfd input = {socket.get(), POLLIN};
    poll(&input, 1, kCallPatience.count());
    error = reply.Receive(socket.get());
  }
  if (error) return error == EAGAIN ? ETIMEDOUT : error;
  message = reply.message;
  return message.error;
}

void Exchange::Notify(const Message& message) const {
  const shim::PrivateFd socket(local::Connect(NameOf(BlockOf(message.qpn)), SOCK_SEQPACKET));
  if (socket.valid()) TrySend(socket.get(), Datagram(message, {}).bytes());
}

}  // namespace softrvt::provider::xrc
