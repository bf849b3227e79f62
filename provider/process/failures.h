// Makes the job's failure rules happen to this process's devices.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "provider/process/process.h"
#include "provider/shim/private_fd.h"
#include "topology/timeline.h"

namespace softrvt::provider {

// It looks at the job whenever the lock is taken, so a new rule is in force for whatever comes
// next. Every method needs the lock.
class Failures final : public Task, private Gate {
 public:
  // Makes a link for a device's new address. Empty if addresses are fixed.
  using LinkMaker = std::function<std::unique_ptr<Link>(const rvt::IpAddress&)>;

  // `plan` is this process's own, from its settings. Joins the scheduler's tasks, for good.
  // The process must have its CallLog.
  Failures(Process& process, std::unique_ptr<topology::Job> job, uint32_t host,
           const net::FaultPlan& plan, LinkMaker make_link);

  // From now on a failure is noticed even while the program sleeps. Returns 0 or an errno.
  int Listen();

  rvt::IpAddress PresentAddressOf(topology::Place place) const;  // after any changes of GID

  // False if the two below would do nothing. It needs no lock, and costs a few loads.
  static bool MayStrike() {
    const Failures* failures = latest_.load(std::memory_order_acquire);
    return failures &&
           failures->quiet_revision_.load(std::memory_order_relaxed) != failures->job_->revision();
  }
  // Counts one more of net::kCalls. Returns the errno with which it must fail, and sets errno; or
  // 0.
  int OnCall(Device& device, std::string_view call);
  // Counts one more that the QP takes, and returns the status with which it must complete.
  rvt::WcStatus OnSendRequest(Device& device, bool reliable);

 private:
  struct OwnRule {
    net::Failure failure;
    rvt::Time begin;
    uint64_t packets = 0;
    uint64_t counted = 0;
  };

  void SetTime(rvt::Time now) override;
  bool Pump() override;
  rvt::Time NextDeadline() const override { return next_change_; }

  const char* WhyLost(Device& device, const rvt::OutgoingPacket& packet) override;
  bool Admits(Device& device, const rvt::Endpoint& source) override;
  bool IsSilent(Device& device, const rvt::Endpoint& destination) override;
  void OnRuleFired(const net::Rule& rule) override;

  void Refresh();
  void AddOwnRule(const net::Failure& failure, rvt::Time begin);
  void CatchUp();
  void Apply(rvt::Time time);
  void CountTriggers(Device& device, const rvt::PacketTag& tag);
  const net::Failure* Count(Device& device,
                            const std::function<bool(const net::Failure&)>& applies);
  void NoteWhetherQuiet();
  topology::DeviceState StateOf(const Device& device, rvt::Time time) const;

  static inline std::atomic<const Failures*> latest_ = nullptr;

  Process& process_;
  std::unique_ptr<topology::Job> job_;
  topology::Timeline timeline_;
  const uint32_t host_;
  const std::string host_name_;
  const LinkMaker make_link_;
  std::deque<OwnRule> own_rules_;
  // For each of the timeline's entries, as last applied.
  std::vector<bool> in_force_;
  std::vector<bool> announced_;  // it has begun
  // The job's revision, unless that has a `fail` rule with something left to count.
  std::atomic<uint64_t> quiet_revision_ = 0;
  shim::PrivateFd bell_;
  rvt::Time now_;
  rvt::Time next_change_ = rvt::kNever;
};

}  // namespace softrvt::provider
