// The device's life in its process: first use, fork and exit.
#include <pthread.h>
#include <unistd.h>

#include <cerrno>

#include "provider/device/device.h"
#include "provider/shim/hooks.h"

namespace softrvt::provider {

class Process final : public shim::Guest {
 public:
  void Install(std::unique_ptr<Device> (*build)());

  Device* Get() {
    if (Device* device = device_) return device;
    if (CalledWhileBuilding()) {
      errno = ENODEV;
      return nullptr;
    }
    const std::lock_guard lock(building_);
    builder_ = pthread_self();
    try {
      if (!device_) device_ = build_().release();
    } catch (const std::bad_alloc&) {
      errno = ENOMEM;
    }
    builder_ = 0;
    return device_;
  }

  void Pause() override {
    if (CalledWhileBuilding()) return;
    building_.lock();
    if (Device* device = device_) {
      ++device->waiters_;
      device->mutex_.lock();
      --device->waiters_;
    }
  }

  void Resume() override {
    if (CalledWhileBuilding()) return;
    if (Device* device = device_) {
      device->thread_.Wake();  // it may be about to wait on a number that has changed
      device->mutex_.unlock();
    }
    building_.unlock();
  }

  // The thread and the sockets are gone, and the peers are still the parent's.
  void ResumeInChild() {
    if (CalledWhileBuilding()) return;
    if (Device* device = device_.exchange(nullptr)) {
      device->inherited_ = true;
      device->mutex_.unlock();
    }
    building_.unlock();
  }

  void OnImmediateExit() override {
    Device* device = device_;
    if (!device) return;
    // A signal handler may exit while its own thread holds the lock, so the wait is bounded.
    constexpr int kPatienceMs = 500;
    ++device->waiters_;
    for (int waited = 0; waited < kPatienceMs; ++waited, usleep(1000)) {
      const std::unique_lock lock(device->mutex_, std::try_to_lock);
      if (!lock) continue;
      device->Stop();
      break;
    }
    --device->waiters_;
  }

 private:
  // A library that a link loads may look for RDMA devices. It must not find the one it is to carry.
  bool CalledWhileBuilding() const { return builder_ == pthread_self(); }

  std::unique_ptr<Device> (*build_)() = nullptr;
  std::mutex building_;
  std::atomic<pthread_t> builder_ = 0;
  std::atomic<Device*> device_ = nullptr;
};

namespace {

constinit Process process;

// This runs after the program's own exit handlers, which may still use the device.
[[gnu::destructor]] void OnExit() { process.OnImmediateExit(); }

}  // namespace

void Process::Install(std::unique_ptr<Device> (*build)()) {
  build_ = build;
  // The shim registers its fork handlers first, so its lock is taken after the device's.
  if (shim::Shim* shim = shim::Find()) shim->SetGuest(this);
  pthread_atfork([] { process.Pause(); }, [] { process.Resume(); },
                 [] { process.ResumeInChild(); });
}

Device* Device::Get() { return process.Get(); }
void Device::Install(std::unique_ptr<Device> (*build)()) { process.Install(build); }

}  // namespace softrvt::provider
