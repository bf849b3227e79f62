#include "provider/process/pinned_pages.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <mutex>

#include "provider/process/mappings.h"
#include "provider/shim/deferred_signals.h"
#include "provider/shim/hooks.h"

namespace softrvt::provider {
namespace {

constexpr uint64_t kPage = 4096;  // a larger page is a run of these
constexpr uint64_t kWordBits = 64;

uint64_t PageAfter(uint64_t end) { return (end + kPage - 1) / kPage; }

}  // namespace

// The shim calls it from inside malloc and from under other libraries' locks. So it has a lock of
// its own, under which nothing is allocated, freed or waited for.
class PinnedPages::Watcher final : public shim::PageWatcher {
 public:
  // A forked child leaves its parent's alone, since the lock may have been held.
  static Watcher& OfThisProcess() {
    static Watcher* current = nullptr;
    if (current == nullptr || current->pid_ != getpid()) {
      current = new Watcher;
      if (shim::Shim* shim = shim::Find()) shim->SetPageWatcher(current);
    }
    return *current;
  }

  void Add(PinnedPages& pages) {
    Index one = {
        {{std::bit_width(pages.end_page_ - pages.first_page_), pages.first_page_}, &pages}};
    const std::lock_guard lock(mutex_);
    pages.serial_ = pins++;
    pages.entry_ = index_.insert(one.extract(one.begin()));
  }

  void Remove(PinnedPages& pages) {
    if (pid_ != getpid()) return;
    Index::node_type freed_after_unlocking;
    const std::lock_guard lock(mutex_);
    freed_after_unlocking = index_.extract(pages.entry_);
  }

  void OnUnmap(uint64_t begin, uint64_t end, uint64_t pins_before) override {
    const uint64_t page_bytes = getpagesize();
    end += -end % page_bytes;
    const bool any = ForEachOverlap(begin, end, [&](PinnedPages& pages) {
      if (pages.serial_ < pins_before) pages.Lose(begin / kPage, PageAfter(end));
    });
    while (any && in_use) sched_yield();
  }

  void OnDiscard(uint64_t begin, uint64_t end) override {
    if (!ForEachOverlap(begin, end, [](PinnedPages&) {})) return;
    const int saved_errno = errno;
    Mappings mappings;
    for (std::optional<Mapping> next; (next = mappings.From(begin)) && next->begin < end;
         begin = next->end) {
      if (!next->shared) OnUnmap(std::max(begin, next->begin), std::min(end, next->end), kAllPins);
    }
    errno = saved_errno;
  }

  void OnDetach(uint64_t segment) override {
    const int saved_errno = errno;
    Mappings mappings;
    std::optional<Mapping> next = mappings.From(segment);
    const uint64_t inode = next ? next->inode : 0;
    for (; next && next->begin == segment && next->shared && next->inode == inode;
         next = mappings.From(segment)) {
      OnUnmap(next->begin, next->end, kAllPins);
      segment = next->end;
    }
    errno = saved_errno;
  }

 private:
  // Returns whether there was any.
  template <typename Visit>
  bool ForEachOverlap(uint64_t begin, uint64_t end, Visit visit) {
    if (pid_ != getpid()) return false;
    const uint64_t first_page = begin / kPage;
    const uint64_t end_page = PageAfter(end);
    const shim::DeferredSignals deferred;
    const std::lock_guard lock(mutex_);
    bool any = false;
    for (auto it = index_.begin(); it != index_.end();) {
      const int width = it->first.first;
      const uint64_t earliest = first_page - std::min(first_page, uint64_t{1} << width);
      const auto last = index_.lower_bound({width, end_page});
      for (it = index_.lower_bound({width, earliest}); it != last; ++it) {
        if (it->second->end_page_ <= first_page) continue;
        visit(*it->second);
        any = true;
      }
      it = index_.lower_bound({width + 1, 0});
    }
    return any;
  }

  const pid_t pid_ = getpid();
  std::mutex mutex_;
  Index index_;
};

PinnedPages::PinnedPages(uint64_t address, uint64_t length)
    : watcher_(Watcher::OfThisProcess()),
      first_page_(address / kPage),
      end_page_(length == 0 ? first_page_ : PageAfter(address + length)),
      lost_(static_cast<uint64_t*>(
                std::calloc((end_page_ - first_page_) / kWordBits + 1, sizeof(uint64_t))),
            std::free) {
  watcher_.Add(*this);
}

PinnedPages::~PinnedPages() {
  watcher_.Remove(*this);
  if (damage_ != Damage::kNone) --damaged_;
}

bool PinnedPages::IsIntact(uint64_t address, uint64_t length) const {
  const Damage damage = damage_;
  if (damage != Damage::kSome) return damage == Damage::kNone;
  const uint64_t end = PageAfter(address + length) - first_page_;
  for (uint64_t bit = address / kPage - first_page_; bit < end; ++bit) {
    if (std::atomic_ref(lost_[bit / kWordBits]) >> (bit % kWordBits) & 1) return false;
  }
  return true;
}

void PinnedPages::Lose(uint64_t first_page, uint64_t end_page) {
  if (damage_ == Damage::kAll) return;
  const bool all = !lost_ || (first_page <= first_page_ && end_page >= end_page_);
  const uint64_t end = all ? 0 : std::min(end_page, end_page_) - first_page_;
  for (uint64_t bit = std::max(first_page, first_page_) - first_page_; bit < end; ++bit) {
    std::atomic_ref(lost_[bit / kWordBits]) |= uint64_t{1} << (bit % kWordBits);
  }
  if (damage_.exchange(all ? Damage::kAll : Damage::kSome) == Damage::kNone) ++damaged_;
}

}  // namespace softrvt::provider
