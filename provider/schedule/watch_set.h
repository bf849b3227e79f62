// The descriptors of Scheduler::Watch, behind one that a progress thread can wait on.
#pragma once

#include <functional>
#include <list>

#include "provider/schedule/scheduler.h"
#include "provider/shim/private_fd.h"

namespace softrvt::provider {

class WatchSet {
 public:
  // Returns 0 or an errno.
  int Add(int descriptor, Scheduler::Trigger trigger, std::function<void()> on_readable);
  int descriptor() const { return epoll_.get(); }  // -1 while the set is empty
  void ServeOne();                                 // if one is readable

 private:
  shim::PrivateFd epoll_;
  std::list<std::function<void()>> watchers_;
};

}  // namespace softrvt::provider
