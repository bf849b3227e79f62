#pragma once

#include <atomic>

namespace softrvt::shim {

// Owns a descriptor that the host program knows nothing of, and shields it from the program's
// close, close_range and dup2. Its number can change whenever the process's lock is free, so call
// get() for each use. In a forked child it is closed.
class PrivateFd {
 public:
  explicit PrivateFd(int fd = -1) { Reset(fd); }
  PrivateFd(const PrivateFd&) = delete;
  PrivateFd& operator=(const PrivateFd&) = delete;
  ~PrivateFd() { Reset(); }

  void Reset(int fd = -1);  // keeps errno
  int get() const { return fd_.load(std::memory_order_relaxed); }
  bool valid() const { return get() >= 0; }

 private:
  std::atomic<int> fd_ = -1;
};

}  // namespace softrvt::shim
