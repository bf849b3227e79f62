#include "provider/verbs/event_queue.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace softrvt::provider::verbs {

std::shared_ptr<EventQueue> EventQueue::Create(Kind kind, int& fd) {
  auto queue = std::make_shared<EventQueue>();
  queue->record_bytes_ = kind == Kind::kAsync ? sizeof(Event) : sizeof(Event::element);
  fd = queue->reader_ = queue->Connect();
  if (fd < 0) return nullptr;
  if (!shim::Find()->Adopt(fd, queue.get())) {
    close(std::exchange(fd, -1));
    errno = ENOMEM;
    return nullptr;
  }
  return queue->self_ = queue;
}

std::shared_ptr<EventQueue> EventQueue::Of(int fd) {
  auto* queue = dynamic_cast<EventQueue*>(shim::Find()->FileOf(fd));
  return queue ? queue->self_ : nullptr;
}

int EventQueue::Connect() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
  writer_.Reset(ends[1]);
  return ends[0];
}

int EventQueue::Reconnect() {
  if (writer_.valid() || shim::Find()->FileOf(reader_) != this) return 0;
  const int fresh = Connect();
  if (fresh < 0) return errno;
  fcntl(fresh, F_SETFL, fcntl(reader_, F_GETFL));
  syscall(SYS_dup3, fresh, reader_, O_CLOEXEC);  // past the shim, which would release this file
  close(fresh);
  backlog_.clear();
  return shim::Find()->Adopt(reader_, this) ? 0 : ENOMEM;
}

void EventQueue::Push(const void* element, uint32_t type) {
  backlog_.push_back({element, type});
  Refill();
}

void EventQueue::Refill() {
  // Set first: a reader that empties the socket meanwhile must come for the lock.
  has_backlog_ = true;
  while (!backlog_.empty() &&
         send(writer_.get(), &backlog_.front(), record_bytes_, MSG_DONTWAIT | MSG_NOSIGNAL) > 0) {
    backlog_.pop_front();
  }
  has_backlog_ = !backlog_.empty();
}

uint32_t EventQueue::Withdraw(const void* element) {
  if (shim::Find()->FileOf(reader_) == this) {
    auto position = backlog_.begin();
    for (Event event; recv(reader_, &event, record_bytes_, MSG_DONTWAIT) > 0;) {
      position = backlog_.insert(position, event) + 1;
    }
  }
  const size_t withdrawn =
      std::erase_if(backlog_, [element](const Event& event) { return event.element == element; });
  Refill();
  return static_cast<uint32_t>(withdrawn);
}

ssize_t EventQueue::Write(int, const void*, size_t) { return -EINVAL; }

void EventQueue::Release() { std::exchange(self_, nullptr); }

}  // namespace softrvt::provider::verbs
