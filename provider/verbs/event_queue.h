// The descriptor behind a completion channel or a context's async events. libibverbs reads
// fixed-size records from it, so it is one end of a socket pair.
#pragma once

#include <deque>
#include <memory>

#include "provider/shim/hooks.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider::verbs {

// Every method but Create, Of and has_backlog needs the process's lock.
class EventQueue final : public shim::OpenFile {
 public:
  enum class Kind { kCompletion, kAsync };

  // Sets `fd` to the program's end. Null, with errno set, on failure.
  static std::shared_ptr<EventQueue> Create(Kind kind, int& fd);
  static std::shared_ptr<EventQueue> Of(int fd);  // null if it is no such descriptor

  // In a forked child, parts the queue from the parent's. Returns 0 or an errno.
  int Reconnect();

  void Push(const void* element, uint32_t type = 0);
  // Takes back the unread events that point to `element`, and returns how many there were.
  uint32_t Withdraw(const void* element);

  // Events that did not fit in the socket wait until the program has read others.
  bool has_backlog() const { return has_backlog_; }
  void Refill();

 private:
  struct Event {  // a completion event is only the first field
    const void* element = nullptr;
    uint32_t type = 0;
    uint32_t reserved = 0;
  };

  ssize_t Write(int fd, const void* bytes, size_t count) override;
  void Release() override;
  int Connect();

  size_t record_bytes_ = 0;
  int reader_ = -1;
  shim::PrivateFd writer_;
  std::deque<Event> backlog_;
  std::atomic<bool> has_backlog_ = false;
  std::shared_ptr<EventQueue> self_;  // held for the program's descriptor
};

}  // namespace softrvt::provider::verbs
