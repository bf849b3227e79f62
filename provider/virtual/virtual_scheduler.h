// Moves a virtual clock while the program waits, and ends a wait that nothing else can.
#pragma once

#include <poll.h>

#include "net/fault/random.h"
#include "provider/device/device.h"
#include "provider/virtual/virtual_link.h"

namespace softrvt::provider {

inline constexpr int kExitDeadlock = 67;

// Has the shim report the program's waits. Call it once, when the library loads.
void InterceptWaits();

// The seed for this process's link. Each forked child gets another, the same in every run.
uint64_t SeedOfThisProcess(uint64_t seed);

class VirtualScheduler final : public Scheduler, private rvt::Observer {
 public:
  explicit VirtualScheduler(uint64_t seed);
  void Drive(Device& device, VirtualLink& link);

  rvt::Time Now() override { return clock_; }
  uint64_t Random() override { return random_.Next(); }
  int Serve() override { return 0; }
  int Watch(int, Trigger, std::function<void()>) override { return 0; }
  void AfterPoll(Poll outcome, Lock&) override {
    if (outcome == Poll::kIdle) OnEmptyPoll("ibv_poll_cq");
  }

  // As shim::Waiter::BeforeWait. It takes the process's lock itself.
  int64_t BeforeWait(std::span<const pollfd> descriptors, int64_t timeout_ns, const char* call);

 private:
  void OnEmptyPoll(const char* call);
  void OnHopelessPoll(const char* call);
  bool Step(rvt::Time limit);
  rvt::Time NextEvent() const;
  bool IsStuckOnRnr() const;
  [[noreturn]] void ReportDeadlock(const char* call) const;

  void NoteProgress();
  void OnPosted(const rvt::Posted&) override { NoteProgress(); }
  void OnRetired(const rvt::Completion&) override { NoteProgress(); }
  void OnPolled(const rvt::Completion&) override { NoteProgress(); }
  void OnQpState(rvt::Qpn, rvt::QpState, const rvt::QpAttributes&) override { NoteProgress(); }
  void OnQpDestroyed(rvt::Qpn) override { NoteProgress(); }
  void OnMark(rvt::Qpn, rvt::Mark mark) override { rnr_waits_ += mark == rvt::Mark::kRnrWait; }

  void AdvanceTo(rvt::Time time) { clock_ = std::max(clock_, time); }

  rvt::Time clock_;
  net::Random random_;
  Device* device_ = nullptr;
  VirtualLink* link_ = nullptr;
  rvt::Duration stride_;  // how far the next empty poll may move the clock

  // Since the last progress.
  rvt::Time last_progress_;
  uint64_t rnr_waits_ = 0;
  uint64_t hopeless_polls_ = 0;
  std::chrono::steady_clock::time_point first_hopeless_poll_;
};

}  // namespace softrvt::provider
