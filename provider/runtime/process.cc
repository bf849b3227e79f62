// The runtime's life in its process: first use, fork and exit.
#include <pthread.h>
#include <unistd.h>

#include <cerrno>

#include "provider/runtime/runtime.h"
#include "provider/shim/hooks.h"

namespace softrvt::provider {

class Process final : public shim::Guest {
 public:
  void Install(std::unique_ptr<Runtime> (*build)());

  Runtime* Get() {
    if (Runtime* runtime = runtime_) return runtime;
    if (CalledWhileBuilding()) {
      errno = ENODEV;
      return nullptr;
    }
    const std::lock_guard lock(building_);
    builder_ = pthread_self();
    try {
      if (!runtime_) runtime_ = build_().release();
    } catch (const std::bad_alloc&) {
      errno = ENOMEM;
    }
    builder_ = 0;
    return runtime_;
  }

  void Pause() override {
    if (CalledWhileBuilding()) return;
    building_.lock();
    if (Runtime* runtime = runtime_) {
      ++runtime->waiters_;
      runtime->mutex_.lock();
      --runtime->waiters_;
    }
  }

  void Resume() override {
    if (CalledWhileBuilding()) return;
    if (Runtime* runtime = runtime_) {
      runtime->thread_.Wake();  // it may be about to wait on a number that has changed
      runtime->mutex_.unlock();
    }
    building_.unlock();
  }

  // The thread and the sockets are gone, and the peers are still the parent's.
  void ResumeInChild() {
    if (CalledWhileBuilding()) return;
    if (Runtime* runtime = runtime_.exchange(nullptr)) {
      runtime->inherited_ = true;
      runtime->mutex_.unlock();
    }
    building_.unlock();
  }

  void OnImmediateExit() override {
    Runtime* runtime = runtime_;
    if (!runtime) return;
    // A signal handler may exit while its own thread holds the lock, so the wait is bounded.
    constexpr int kPatienceMs = 500;
    ++runtime->waiters_;
    for (int waited = 0; waited < kPatienceMs; ++waited, usleep(1000)) {
      const std::unique_lock lock(runtime->mutex_, std::try_to_lock);
      if (!lock) continue;
      runtime->Stop();
      break;
    }
    --runtime->waiters_;
  }

 private:
  // A library that a link loads may look for RDMA devices. It must not find the one it is to carry.
  bool CalledWhileBuilding() const { return builder_ == pthread_self(); }

  std::unique_ptr<Runtime> (*build_)() = nullptr;
  std::mutex building_;
  std::atomic<pthread_t> builder_ = 0;
  std::atomic<Runtime*> runtime_ = nullptr;
};

namespace {

constinit Process process;

// This runs after the program's own exit handlers, which may still use the device.
[[gnu::destructor]] void OnExit() { process.OnImmediateExit(); }

}  // namespace

void Process::Install(std::unique_ptr<Runtime> (*build)()) {
  build_ = build;
  // The shim registers its fork handlers first, so its lock is taken after the runtime's.
  if (shim::Shim* shim = shim::Find()) shim->SetGuest(this);
  pthread_atfork([] { process.Pause(); }, [] { process.Resume(); },
                 [] { process.ResumeInChild(); });
}

Runtime* Runtime::Get() { return process.Get(); }
void Runtime::Install(std::unique_ptr<Runtime> (*build)()) { process.Install(build); }

}  // namespace softrvt::provider
