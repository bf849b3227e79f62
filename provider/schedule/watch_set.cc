#include "provider/schedule/watch_set.h"

#include <sys/epoll.h>

#include <cerrno>
#include <utility>

namespace softrvt::provider {

int WatchSet::Add(int descriptor, Scheduler::Trigger trigger, std::function<void()> on_readable) {
  if (!epoll_.valid()) epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  epoll_event interest = {.events = EPOLLIN,
                          .data = {.ptr = &watchers_.emplace_back(std::move(on_readable))}};
  if (trigger == Scheduler::Trigger::kEdge) interest.events |= EPOLLET;
  const bool added =
      epoll_.valid() && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &interest) == 0;
  return added ? 0 : errno;
}

void WatchSet::ServeOne() {
  epoll_event ready = {};
  if (epoll_wait(epoll_.get(), &ready, 1, 0) == 1) {
    (*static_cast<std::function<void()>*>(ready.data.ptr))();
  }
}

}  // namespace softrvt::provider
