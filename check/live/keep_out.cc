#include "check/live/keep_out.h"

#include <valgrind/memcheck.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

// AddressSanitizer's public interface, which is there only if the program brings it.
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* begin, size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* begin, size_t size);
[[gnu::weak]] void __asan_get_shadow_mapping(size_t* scale, size_t* offset);
[[gnu::weak]] void __asan_set_error_report_callback(void (*callback)(const char*));
[[gnu::weak]] void* __asan_get_report_pc();
[[gnu::weak]] void* __asan_get_report_address();
[[gnu::weak]] int __asan_get_report_access_type();
[[gnu::weak]] size_t __asan_get_report_access_size();
}

namespace softrvt::check {
namespace {

std::atomic<KeepOut*> listening = nullptr;

bool UnderAsan() { return __asan_poison_memory_region != nullptr; }
void* PointerTo(uint64_t address) { return reinterpret_cast<void*>(address); }

// If the program has freed the bytes since, AddressSanitizer must go on saying so.
[[gnu::no_sanitize_address]] bool IsStillOurPoison(Range range) {
  constexpr uint8_t kPoisonedByUser = 0xf7;
  size_t scale = 0;
  size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  const uint8_t shadow = *static_cast<const uint8_t*>(PointerTo((range.begin >> scale) + offset));
  return shadow == kPoisonedByUser ||
         shadow < 1 << scale;  // or its granule is partly the program's
}

}  // namespace

bool UnderValgrind() { return RUNNING_ON_VALGRIND != 0; }

void MarkFreed(const void* begin, size_t size) {
  if (UnderAsan()) __asan_poison_memory_region(begin, size);
  VALGRIND_MAKE_MEM_NOACCESS(begin, size);
}

bool KeepOut::has_tool() {
  static const bool has_it = UnderAsan() || UnderValgrind();
  return has_it;
}

void KeepOut::Listen(Listener listener) {
  if (!UnderAsan()) return;
  listener_ = std::move(listener);
  listening = this;
  __asan_set_error_report_callback(OnAsanReport);
}

void KeepOut::Forbid(Range range, const Listener& listener) {
  Allow(range);
  const std::lock_guard lock(mutex_);
  Add(range, listener);
  MarkFreed(PointerTo(range.begin), range.size());
}

void KeepOut::Add(Range range, Listener listener) {
  if (range.empty()) return;
  const auto block = VALGRIND_CREATE_BLOCK(range.begin, range.size(), "posted RDMA target");
  zones_[range.begin] = {range.end, std::move(listener), static_cast<int>(block)};
}

KeepOut::Zones::iterator KeepOut::FirstEndingAfter(uint64_t address) {
  const auto next = zones_.upper_bound(address);
  return next != zones_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

void KeepOut::Lift(Range range) {
  const std::lock_guard lock(mutex_);
  for (auto it = FirstEndingAfter(range.begin);
       !range.empty() && it != zones_.end() && it->first < range.end;
       it = FirstEndingAfter(range.begin)) {
    const auto node = zones_.extract(it);
    const Zone& zone = node.mapped();
    const Range part = range.Within({node.key(), zone.end});
    if (UnderAsan() && IsStillOurPoison(part)) {
      __asan_unpoison_memory_region(PointerTo(part.begin), part.size());
    }
    VALGRIND_MAKE_MEM_DEFINED(part.begin, part.size());
    VALGRIND_DISCARD(zone.valgrind_block);
    Add({node.key(), part.begin}, zone.listener);
    Add({part.end, zone.end}, zone.listener);
  }
}

void KeepOut::OnAsanReport(const char*) {
  KeepOut& self = *listening;
  const auto address = reinterpret_cast<uint64_t>(__asan_get_report_address());
  Range access{address, address + std::max<size_t>(__asan_get_report_access_size(), 1)};
  Listener listener = self.listener_;
  {
    const std::lock_guard lock(self.mutex_);
    const auto it = self.FirstEndingAfter(address);
    if (it != self.zones_.end() && it->first < access.end) {
      access = access.Within({it->first, it->second.end});
      listener = it->second.listener;
    }
  }
  CallSite site = Unwind();
  const auto culprit = std::ranges::find(site, reinterpret_cast<uintptr_t>(__asan_get_report_pc()));
  if (culprit != site.end()) std::fill(std::move(culprit, site.end(), site.begin()), site.end(), 0);
  listener(access, __asan_get_report_access_type() == 1, site);
}

}  // namespace softrvt::check
