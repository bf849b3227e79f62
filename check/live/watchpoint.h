// A hardware watchpoint on one byte, which remembers the stack of the first store to it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "check/live/call_site.h"

namespace softrvt::check {

// A process has at most one at a time.
class Watchpoint {
 public:
  // Watches all threads, and those that they start. Null, with errno set, if Linux refuses.
  static std::unique_ptr<Watchpoint> Set(uint64_t address);
  Watchpoint(const Watchpoint&) = delete;
  ~Watchpoint();

  uint64_t address() const { return address_; }
  void Enable(bool enabled);
  static std::optional<CallSite> Store();

 private:
  explicit Watchpoint(uint64_t address) : address_(address) {}

  const uint64_t address_;
  std::vector<int> events_;  // one for each thread
};

}  // namespace softrvt::check
