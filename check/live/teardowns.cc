#include "check/live/teardowns.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "check/live/free_watch.h"
#include "check/live/keep_out.h"

namespace softrvt::check {
namespace {

using provider::Scheduler;

// Another thread may be about to acknowledge.
constexpr rvt::Duration kPatience = std::chrono::seconds(2);

}  // namespace

class Teardowns::Alarm final : public provider::Component {
 public:
  explicit Alarm(Teardowns& owner) : owner_(owner) {}

  rvt::Time NextDeadline() const override {
    rvt::Time deadline = rvt::kNever;
    for (const auto& [object, blocked] : owner_.blocked_) {
      deadline = std::min(deadline, blocked.report_at);
    }
    return deadline;
  }

  void RunTimers() override {
    const rvt::Time now = owner_.process_.scheduler().Now();
    for (auto& [object, blocked] : owner_.blocked_) {
      if (blocked.report_at > now) continue;
      blocked.report_at = rvt::kNever;
      owner_.ledger_->ReportBlocked(object, blocked.reason, blocked.at);
    }
  }

 private:
  Teardowns& owner_;
};

// Both libraries destroy a channel by closing its descriptor and then freeing it.
class Teardowns::Channels final : public shim::DescriptorWatcher {
 public:
  Channels(Scheduler& scheduler, Ledger& ledger, Reporter& reporter)
      : scheduler_(scheduler), ledger_(ledger), reporter_(reporter) {}

  void OnClosed(int fd) override {
    if (scheduler_.inherited()) return;
    if (fd <= kFirstTombstone) {
      WatchFrees([kept = ledger_.ReportTombstone(fd, /*destroying=*/true)](void* block) {
        return block == kept ? Verdict::kKeep : Verdict::kFree;
      });
      return;
    }
    Scheduler::Lock lock(scheduler_);
    const CallSite* here = reporter_.Here();
    lock.Release();
    WatchFrees([=, this](void* block) { return BuryIfChannel(block, fd, here); });
  }

  void OnTombstoneUsed(int fd) override {
    if (!scheduler_.inherited()) ledger_.ReportTombstone(fd, /*destroying=*/false);
  }

 private:
  Verdict BuryIfChannel(void* block, int fd, const CallSite* closed_at) {
    if (scheduler_.inherited()) return Verdict::kFree;
    const bool buried =
        Bury(static_cast<rdma_event_channel*>(block), "an rdma_cm event channel", fd, closed_at) ||
        Bury(static_cast<ibv_comp_channel*>(block), "a completion channel", fd, closed_at);
    return buried ? Verdict::kKeep : Verdict::kFree;
  }

  bool Bury(auto* channel, const char* noun, int fd, const CallSite* closed_at) {
    if (malloc_usable_size(channel) < sizeof *channel || channel->fd != fd) return false;
    channel->fd = ledger_.Bury(channel, sizeof *channel, noun, closed_at).fd;
    MarkFreed(channel, sizeof *channel);
    return true;
  }

  Scheduler& scheduler_;
  Ledger& ledger_;
  Reporter& reporter_;
};

void Teardowns::ReportTo(Ledger& ledger, Reporter& reporter) {
  ledger_ = &ledger;
  reporter_ = &reporter;
  process_.devices().front()->Attach(std::make_unique<Alarm>(*this));
  shim::Find()->SetDescriptorWatcher(
      &process_.Attach(std::make_unique<Channels>(process_.scheduler(), ledger, reporter)));
}

std::string Teardowns::Describe() const {
  std::string text;
  for (const auto& [object, blocked] : blocked_) text += blocked.reason + "\n";
  return text;
}

void Teardowns::Block(const void* object, std::string reason) {
  Blocked& blocked = blocked_[object] = {std::move(reason)};
  on_blocked_();
  if (ledger_ == nullptr) return;
  blocked.at = reporter_->Here();
  blocked.report_at = process_.scheduler().Now() + kPatience;
  process_.scheduler().Serve();
}

void Teardowns::OnDestroyBlocked(const void* object, std::string reason) {
  if (ledger_ != nullptr) ledger_->AllowUse(object);
  const Scheduler::Lock lock(process_.scheduler());
  Block(object, std::move(reason));
}

void Teardowns::OnDestroyResumed(const void* object) {
  if (ledger_ != nullptr) ledger_->EndUses(object);
  const Scheduler::Lock lock(process_.scheduler());
  blocked_.erase(object);
}

// Acknowledgements stay inside librdmacm, so the destroy counts as blocked until it frees `id`.
// Every later call on a dead identifier writes to its channel, which becomes a tombstone.
void Teardowns::OnIdentifierDestroyed(void* id, uint32_t events) {
  if (events == 0 && ledger_ == nullptr) return;
  const CallSite* here = ledger_ != nullptr ? reporter_->Here() : nullptr;
  const bool watching = WatchFrees([=, this](void* block) {
    if (block != id) return Verdict::kNotYet;
    Scheduler::Lock lock(process_.scheduler());
    blocked_.erase(id);
    lock.Release();
    if (ledger_ == nullptr) return Verdict::kFree;
    static_cast<rdma_cm_id*>(id)->channel =
        &ledger_->Bury(id, sizeof(rdma_cm_id), "an rdma_cm identifier", here);
    MarkFreed(id, sizeof(rdma_cm_id));
    return Verdict::kKeep;
  });
  if (watching && events > 0) Block(id, "rdma_destroy_id waits for rdma_ack_cm_event");
}

}  // namespace softrvt::check
