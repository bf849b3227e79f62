// Moves a virtual link's clock while the program waits, and ends a wait that nothing else can.
#pragma once

#include "provider/device/device.h"
#include "provider/virtual/virtual_link.h"

namespace softrvt::provider {

inline constexpr int kExitDeadlock = 67;

// Has the shim report the program's waits. Call it once, when the library loads.
void InterceptWaits();

// The seed for this process's link. Each forked child gets another, the same in every run.
uint64_t SeedOfThisProcess(uint64_t seed);

class Timekeeper final : public Component, private rvt::Observer {
 public:
  Timekeeper(Device& device, VirtualLink& link);

  // As shim::Waiter::BeforeWait. It takes the process's lock itself.
  int64_t BeforeWait(std::span<const pollfd> descriptors, int64_t timeout_ns, const char* call);

  bool AcceptsPeer(rvt::Qpn qpn, const rvt::QpAttributes& path) override;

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

  Device& device_;
  VirtualLink& link_;
  rvt::Duration stride_;  // how far the next empty poll may move the clock

  // Since the last progress.
  rvt::Time last_progress_;
  uint64_t rnr_waits_ = 0;
  uint64_t hopeless_polls_ = 0;
  std::chrono::steady_clock::time_point first_hopeless_poll_;
};

}  // namespace softrvt::provider
