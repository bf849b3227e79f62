#include "check/live/free_watch.h"

#include <cstdlib>
#include <utility>

namespace softrvt::check {
namespace {

class Watch final : public shim::FreeWatcher {
 public:
  static Watch* Begin(std::function<Verdict(void*)> on_free) {
    auto* watch = new Watch;
    watch->on_free_ = std::move(on_free);
    watch->outer = std::exchange(shim::Find()->FreeWatcherOfThread(), watch);
    return watch;
  }

  Verdict OnFree(void* block) override {
    const Verdict verdict = on_free_(block);
    if (verdict != Verdict::kNotYet) delete this;
    return verdict;
  }

 private:
  std::function<Verdict(void*)> on_free_;
};

bool FreePassesShim() {
  Watch* const watch = Watch::Begin([](void*) { return Verdict::kFree; });
  void (*const volatile free_for_certain)(void*) = std::free;
  free_for_certain(std::malloc(1));
  shim::FreeWatcher*& current = shim::Find()->FreeWatcherOfThread();
  if (current != watch) return true;
  current = watch->outer;
  delete watch;
  return false;
}

}  // namespace

bool WatchFrees(std::function<Verdict(void* block)> on_free) {
  static const bool possible = FreePassesShim();
  if (possible) Watch::Begin(std::move(on_free));
  return possible;
}

}  // namespace softrvt::check
