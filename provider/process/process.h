// softrvt as one process sees it: a scheduler, and the devices that it runs.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "provider/device/device.h"
#include "provider/process/guarded_memory.h"

namespace softrvt::provider {

class Process {
 public:
  using Builder = std::unique_ptr<Process> (*)();

  // Built on first use, and never destroyed. Null, with errno set, if it cannot be built. A forked
  // child gets a new one.
  static Process* Get();
  // Says how Get() builds it, and takes on the duties of fork and exit. Call it once.
  static void Install(Builder build);

  // For the builder. No other thread sees the process yet, so these need no lock.
  explicit Process(std::unique_ptr<Scheduler> scheduler) : scheduler_(std::move(scheduler)) {}
  Device& AddDevice(const Device::Config& config, std::unique_ptr<Link> link);
  void AtExit(std::function<void()> step) { exit_steps_.push_back(std::move(step)); }

  Scheduler& scheduler() { return *scheduler_; }
  std::span<const std::unique_ptr<Device>> devices() const { return devices_; }

  // Parts that serve all the devices, such as rdma_cm. These need the lock.
  template <typename Part>
  Part& Attach(std::unique_ptr<Part> part) {
    Part& attached = *part;
    parts_.push_back({&kTag<Part>, std::move(part)});
    return attached;
  }
  template <typename Part>
  Part* Find() const {
    for (const auto& [tag, part] : parts_) {
      if (tag == &kTag<Part>) return static_cast<Part*>(part.get());
    }
    return nullptr;
  }

 private:
  class Lifecycle;

  template <typename Part>
  static inline char kTag;

  // For Lifecycle, which must not disturb the tasks as a Scheduler::Lock would.
  void Pause() { scheduler_->Acquire(); }
  void Resume();
  void Abandon();  // in a forked child
  void Exit();

  std::unique_ptr<Scheduler> scheduler_;
  std::deque<GuardedMemory> memories_;  // one for each device, which numbers its own regions
  std::vector<std::pair<const char*, std::shared_ptr<void>>> parts_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::function<void()>> exit_steps_;
  bool exited_ = false;
};

}  // namespace softrvt::provider
