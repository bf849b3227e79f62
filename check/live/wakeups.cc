#include "check/live/wakeups.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "provider/verbs/objects.h"

namespace softrvt::check {
namespace {

using provider::Scheduler;
using provider::verbs::Cq;

constexpr rvt::Duration kPatience = std::chrono::seconds(1);
constexpr int kLuresPerPlace = 8;
constexpr int kLureStepUs = 200;

size_t CompletionsIn(ibv_cq* handle) {
  const Cq& cq = Cq::Of(handle);
  return cq.device->engine().CompletionsIn(*cq.queue);
}

}  // namespace

void Wakeups::Track(ibv_cq* cq) {
  if (!Cq::Of(cq).completion_events.queue() || !reporter_.Wants(Kind::kMissedWakeup)) return;
  const Scheduler::Lock lock(scheduler_);
  queues_[cq] = {};
}

bool Wakeups::HasUnreadEvent(ibv_cq* cq) {
  return Cq::Of(cq).completion_events.pushed() != queues_.at(cq).events_read;
}

// Nothing that the program does after the arming can be the cause of what lands here.
bool Wakeups::Lure(ibv_cq* cq) {
  for (rvt::Time deadline = rvt::kNever;; usleep(kLureStepUs)) {
    const Scheduler::Lock lock(scheduler_);
    deadline = std::min(deadline, scheduler_.Now() + lure_);
    if (CompletionsIn(cq) > 0) return true;
    if (scheduler_.Now() >= deadline) return false;
    Cq::Of(cq).device->Send();
    scheduler_.HandOver();
  }
}

int Wakeups::Arm(ibv_cq* cq, int solicited_only, ArmVerb verb) {
  const CallSite site = Unwind();
  Scheduler::Lock before(scheduler_);
  if (!queues_.contains(cq) || solicited_only != 0 || Cq::Of(cq).device->removed()) {
    before.Release();
    return verb(cq, solicited_only);
  }
  const CallSite* here = reporter_.Keep(site);
  Place& place = places_[here];
  const bool is_new = reporter_.Wants(Kind::kMissedWakeup, here);
  const bool lures = std::exchange(queues_[cq].polled, false) && is_new && !place.polls_again &&
                     lure_ > rvt::Duration(0) && place.lures < kLuresPerPlace;
  place.lures += lures;
  before.Release();

  const bool postponed = lures && Lure(cq);
  if (const int error = postponed ? 0 : verb(cq, solicited_only)) return error;

  const Scheduler::Lock after(scheduler_);
  queues_[cq].armed_at = here;
  Suspect suspect{.wake_at = scheduler_.Now() + (is_new ? kPatience : rvt::Duration(0)),
                  .completions = CompletionsIn(cq),
                  .arming_postponed = postponed};
  if (suspect.completions == 0 || HasUnreadEvent(cq)) {
    FinishArming(cq, suspect);
  } else {
    Acquit(cq);
    suspects_[cq] = suspect;
    scheduler_.HandOver();
  }
  return 0;
}

void Wakeups::FinishArming(ibv_cq* handle, Suspect& suspect) {
  if (!std::exchange(suspect.arming_postponed, false)) return;
  Cq& cq = Cq::Of(handle);
  if (CompletionsIn(handle) > suspect.completions) return cq.OnCompletionEvent();
  cq.device->engine().ArmCq(*cq.queue, rvt::Notify::kAny);
}

void Wakeups::Acquit(ibv_cq* cq) {
  if (auto node = suspects_.extract(cq)) FinishArming(cq, node.mapped());
}

void Wakeups::BeforePoll(ibv_cq* cq) {
  if (cq->channel == nullptr) return;
  const Scheduler::Lock lock(scheduler_);
  if (!queues_.contains(cq)) return;
  Queue& queue = queues_[cq];
  if (queue.armed_at != nullptr) places_[queue.armed_at].polls_again = true;
  queue = {.polled = true, .events_read = queue.events_read};
  Acquit(cq);
}

void Wakeups::OnEventRead(ibv_cq* cq) {
  const Scheduler::Lock lock(scheduler_);
  if (!queues_.contains(cq)) return;
  Queue& queue = queues_[cq];
  ++queue.events_read;
  const CallSite* armed_at = std::exchange(queue.armed_at, nullptr);
  Acquit(cq);
  if (!std::exchange(queue.woken_by_us, false) || armed_at == nullptr) return;
  reporter_.Report({.kind = Kind::kMissedWakeup,
                    .message = "a completion reached CQ " + std::to_string(cq->handle) +
                               " before it was armed, and the program slept without polling again"},
                   {{"armed", armed_at}, {"slept", reporter_.Here()}});
}

void Wakeups::BeforeDestroy(ibv_cq* cq) {
  if (Cq::Of(cq).qps > 0) return;  // it will be refused
  const Scheduler::Lock lock(scheduler_);
  Acquit(cq);
  queues_.erase(cq);
}

void Wakeups::ForgetAllOf(const ibv_context* context) {
  const Scheduler::Lock lock(scheduler_);
  const auto is_its = [context](const auto& each) { return each.first->context == context; };
  std::erase_if(suspects_, is_its);
  std::erase_if(queues_, is_its);
}

void Wakeups::OnPosted(const rvt::Posted& posted) {
  has_posted_ |= posted.send != nullptr && !suspects_.empty();
}

rvt::Time Wakeups::NextDeadline() const {
  rvt::Time deadline = has_posted_ ? rvt::Time() : rvt::kNever;
  for (const auto& [cq, suspect] : suspects_) deadline = std::min(deadline, suspect.wake_at);
  return deadline;
}

void Wakeups::RunTimers() {
  if (std::exchange(has_posted_, false)) {
    for (auto& [cq, suspect] : suspects_) FinishArming(cq, suspect);
  }
  std::erase_if(suspects_, [this](const auto& each) {
    const auto& [cq, suspect] = each;
    if (suspect.wake_at > scheduler_.Now()) return false;
    if (!HasUnreadEvent(cq) && CompletionsIn(cq) > 0) {
      queues_[cq].woken_by_us = true;
      Cq::Of(cq).OnCompletionEvent();
    } else {
      Suspect copy = suspect;
      FinishArming(cq, copy);
    }
    return true;
  });
}

}  // namespace softrvt::check
