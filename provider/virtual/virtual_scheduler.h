// The scheduler of `run --virtual`. The job decides who runs when, and what time it is. The
// progress thread is one more of the job's threads, and is the first to run whenever a device has
// work.
#pragma once

#include <vector>

#include "provider/device/device.h"
#include "provider/schedule/watch_set.h"
#include "provider/virtual/virtual_link.h"

namespace softrvt::provider {

// Null unless `softrvt run --virtual` has started this process.
replay::Api* FindJob();

class VirtualScheduler final : public Scheduler, rvt::Observer, replay::Witness {
 public:
  VirtualScheduler(replay::Api& job, SharedNetwork& network);

  // Gives the device a link, and each sender in the job faults of its own. Null, with errno set,
  // if the network is full.
  std::unique_ptr<Link> MakeLink(Device::Config& config);
  void Drive(Device& device);

  rvt::Time Now() override { return rvt::Time(rvt::Duration(job_.Now())); }
  uint64_t Random() override { return job_.Random(); }
  int Serve() override;
  int Watch(int descriptor, Trigger trigger, std::function<void()> on_readable) override;
  void AfterPoll(Poll outcome, Lock& lock) override;

 private:
  void Reschedule() override;
  void OnReleased() override;
  [[noreturn]] void RunThread();

  void OnPosted(const rvt::Posted&) override { job_.OnProgress(); }
  void OnPolled(const rvt::Completion&) override { job_.OnProgress(); }
  void OnQpState(rvt::Qpn, rvt::QpState, const rvt::QpAttributes&) override { job_.OnProgress(); }
  void OnQpDestroyed(rvt::Qpn) override { job_.OnProgress(); }
  void OnRetired(const rvt::Completion&) override;
  void OnMark(rvt::Qpn, rvt::Mark mark) override;
  void Testify(char* text, size_t room) override;

  replay::Api& job_;
  SharedNetwork& network_;
  const replay::Api::Identity self_;
  std::vector<Device*> devices_;
  WatchSet watched_;
  bool serving_ = false;
  bool poll_was_idle_ = false;
};

}  // namespace softrvt::provider
