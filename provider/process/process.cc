#include "provider/process/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>

#include "provider/shim/deferred_signals.h"
#include "provider/shim/hooks.h"

namespace softrvt::provider {

// First use, fork and exit.
class Process::Lifecycle final : public shim::Guest {
 public:
  static Lifecycle instance;

  void Install(Builder build) {
    build_ = build;
    // The shim registers its fork handlers first, so its lock is taken after the scheduler's.
    if (shim::Shim* shim = shim::Find()) shim->SetGuest(this);
    pthread_atfork([] { instance.Pause(); }, [] { instance.Resume(); },
                   [] { instance.ResumeInChild(); });
  }

  Process* Get() {
    if (Process* process = process_) return process;
    if (CalledWhileBuilding()) {
      errno = ENODEV;
      return nullptr;
    }
    const shim::DeferredSignals deferred;
    const std::lock_guard lock(building_);
    builder_ = pthread_self();
    try {
      if (!process_) process_ = build_().release();
    } catch (const std::bad_alloc&) {
      errno = ENOMEM;
    }
    builder_ = 0;
    return process_;
  }

  void Pause() override {
    if (CalledWhileBuilding()) return;
    if (shim::Shim* shim = shim::Find()) shim->DeferSignals();
    building_.lock();
    if (Process* process = process_) process->Pause();
  }

  void Resume() override {
    if (CalledWhileBuilding()) return;
    if (Process* process = process_) process->Resume();
    Unlock();
  }

  void OnImmediateExit() override {
    if (Process* process = process_) process->Exit();
  }

 private:
  // The thread and the sockets are gone, and the peers are still the parent's.
  void ResumeInChild() {
    if (CalledWhileBuilding()) return;
    if (Process* process = process_.exchange(nullptr)) process->Abandon();
    Unlock();
  }

  void Unlock() {
    building_.unlock();
    if (shim::Shim* shim = shim::Find()) shim->DeliverSignals();
  }

  // This runs after the program's own exit handlers, which may still use the device.
  [[gnu::destructor]] static void OnExit() { instance.OnImmediateExit(); }

  // A library that a link loads may look for RDMA devices. It must not find the one it is to carry.
  bool CalledWhileBuilding() const { return builder_ == pthread_self(); }

  Builder build_ = nullptr;
  std::mutex building_;
  std::atomic<pthread_t> builder_ = 0;
  std::atomic<Process*> process_ = nullptr;
};

constinit Process::Lifecycle Process::Lifecycle::instance;

Process* Process::Get() { return Lifecycle::instance.Get(); }
void Process::Install(Builder build) { Lifecycle::instance.Install(build); }

Device& Process::AddDevice(const Device::Config& config, std::unique_ptr<Link> link) {
  return *devices_.emplace_back(
      std::make_unique<Device>(config, *scheduler_, std::move(link), memories_.emplace_back()));
}

void Process::Resume() {
  scheduler_->OnDescriptorsChanged();  // the shim may have renumbered one
  scheduler_->mutex_.unlock();
}

void Process::Abandon() {
  scheduler_->inherited_ = true;
  scheduler_->mutex_.unlock();
}

void Process::Exit() {
  // The handler of a crash may exit while its own thread holds the lock, so the wait is bounded.
  constexpr int kPatienceMs = 500;
  const shim::DeferredSignals deferred;
  std::unique_lock lock(scheduler_->mutex_, std::defer_lock);
  ++scheduler_->waiters_;
  for (int waited = 0; !lock.try_lock() && waited < kPatienceMs; ++waited) usleep(1000);
  --scheduler_->waiters_;
  if (!lock || std::exchange(exited_, true)) return;
  scheduler_->Tick();
  for (const auto& device : devices_) device->Stop();
  for (const auto& step : exit_steps_) step();
}

}  // namespace softrvt::provider
