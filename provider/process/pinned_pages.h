// Stands in for pinning. An adapter holds on to the pages that were registered, whatever happens to
// their addresses. We cannot, so we remember which of them have left the address space.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

namespace softrvt::provider {

// The pages of one registration. Make, use and destroy it under the provider's lock.
class PinnedPages {
 public:
  PinnedPages(uint64_t address, uint64_t length);
  PinnedPages(const PinnedPages&) = delete;
  PinnedPages& operator=(const PinnedPages&) = delete;
  ~PinnedPages();

  // Whether any registration of the process has lost a page. Mostly none has.
  static bool AnyLost() { return damaged_ > 0; }
  bool IsIntact(uint64_t address, uint64_t length) const;

  // True while a thread is between asking IsIntact and touching the bytes. An unmapping waits for
  // it.
  static inline std::atomic<bool> in_use = false;

 private:
  class Watcher;
  // By the logarithm of the size and then the first page, so that overlaps are quick to find.
  using Index = std::multimap<std::pair<int, uint64_t>, PinnedPages*>;
  enum class Damage : uint8_t { kNone, kSome, kAll };

  void Lose(uint64_t first_page, uint64_t end_page);

  static inline std::atomic<uint64_t> damaged_ = 0;

  Watcher& watcher_;
  Index::iterator entry_;
  const uint64_t first_page_;
  const uint64_t end_page_;
  uint64_t serial_ = 0;
  std::atomic<Damage> damage_ = Damage::kNone;
  // A bit for each page. If it could not be allocated, one loss is the loss of all.
  const std::unique_ptr<uint64_t[], decltype(&std::free)> lost_;
};

}  // namespace softrvt::provider
