// What the shim's files share about the address space.
#pragma once

#include <atomic>
#include <cstdint>

#include "provider/shim/hooks.h"

namespace softrvt::shim {

void WatchPages(PageWatcher* watcher);

extern std::atomic<PageWatcher*> page_watcher;  // null until the process has a device

FreeWatcher*& OwnFreeWatcher();  // the thread's

// For a call whose effect on the address space is known only afterwards. By then another thread
// may have registered new memory at the same addresses, which is not to be touched.
class Loss {
 public:
  void Report(uint64_t begin, uint64_t end) const {
    if (watcher_ && begin < end) watcher_->OnUnmap(begin, end, pins_before_);
  }

 private:
  PageWatcher* const watcher_ = page_watcher.load(std::memory_order_acquire);
  const uint64_t pins_before_ = watcher_ ? watcher_->pins.load() : 0;
};

void ExamineAllocator();  // once, before there is a watcher

}  // namespace softrvt::shim
