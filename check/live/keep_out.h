// Has AddressSanitizer or valgrind stop the program's loads and stores to bytes that the device has
// yet to fill, at the line that makes them.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>

#include "check/live/call_site.h"
#include "check/live/range.h"

namespace softrvt::check {

bool UnderValgrind();

// For memory that the checker keeps from being freed, until it is.
void MarkFreed(const void* begin, size_t size);

// One for each process. Its methods need the process's lock.
class KeepOut {
 public:
  // Called without that lock, as AddressSanitizer reports an access. Valgrind tells nobody.
  using Listener = std::function<void(Range access, bool is_store, const CallSite& site)>;

  // The tools watch the device and the checker too, which must Allow what they are to touch.
  void Forbid(Range range, const Listener& listener);
  void Allow(Range range) {
    if (!zones_.empty()) Lift(range);
  }

  // Tells `listener` of AddressSanitizer's other reports, which may be about MarkFreed's memory.
  void Listen(Listener listener);

  static bool has_tool();

 private:
  struct Zone {
    uint64_t end = 0;
    Listener listener;
    int valgrind_block = -1;
  };
  using Zones = std::map<uint64_t, Zone>;  // by first address; disjoint

  static void OnAsanReport(const char* text);
  Zones::iterator FirstEndingAfter(uint64_t address);
  void Add(Range range, Listener listener);
  void Lift(Range range);

  std::mutex mutex_;  // for OnAsanReport
  Zones zones_;
  Listener listener_;
};

}  // namespace softrvt::check
