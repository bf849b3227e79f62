// Finds a program that arms a CQ and sleeps without polling it again.
//
// Arming waits a little for a completion, so that one lands just before it. If that completion is
// still unpolled a second later, it gets the event that it missed. A program that takes this event
// before it polls was asleep. One that polls first has only had an event to spare, as verbs allows.
#pragma once

#include <infiniband/verbs.h>

#include <map>

#include "check/live/reporter.h"
#include "provider/device/device.h"

namespace softrvt::check {

// Attach it to one device, and subscribe it to kWork on all. Its own methods take the lock.
class Wakeups final : public provider::Component, public rvt::Observer {
 public:
  using ArmVerb = int (*)(ibv_cq*, int solicited_only);

  // `lure` is how long an arming may wait.
  Wakeups(provider::Scheduler& scheduler, Reporter& reporter, rvt::Duration lure)
      : scheduler_(scheduler), reporter_(reporter), lure_(lure) {}

  void Track(ibv_cq* cq);
  int Arm(ibv_cq* cq, int solicited_only, ArmVerb verb);
  void BeforePoll(ibv_cq* cq);
  void OnEventRead(ibv_cq* cq);
  void BeforeDestroy(ibv_cq* cq);
  void ForgetAllOf(const ibv_context* context);

  rvt::Time NextDeadline() const override;
  void RunTimers() override;
  void OnPosted(const rvt::Posted& posted) override;

 private:
  // A place in the program that arms.
  struct Place {
    int lures = 0;
    bool polls_again = false;
  };

  struct Queue {
    bool polled = false;  // since the last arming
    uint32_t events_read = 0;
    const CallSite* armed_at = nullptr;  // until the next poll or event
    bool woken_by_us = false;
  };

  // A CQ that was armed with completions in it, and has not been polled since.
  struct Suspect {
    rvt::Time wake_at;
    size_t completions = 0;
    bool arming_postponed = false;  // or else a later completion would hide the mistake
  };

  bool HasUnreadEvent(ibv_cq* cq);
  bool Lure(ibv_cq* cq);
  void Acquit(ibv_cq* cq);
  static void FinishArming(ibv_cq* cq, Suspect& suspect);

  provider::Scheduler& scheduler_;
  Reporter& reporter_;
  const rvt::Duration lure_;
  std::map<const CallSite*, Place> places_;
  std::map<ibv_cq*, Queue> queues_;
  std::map<ibv_cq*, Suspect> suspects_;
  bool has_posted_ = false;  // since a CQ became a suspect: the program may be waiting for that
};

}  // namespace softrvt::check
