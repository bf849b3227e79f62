#include "provider/virtual/virtual_scheduler.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "provider/process/auditor.h"
#include "provider/process/process.h"
#include "provider/schedule/quiet_thread.h"

// The linker puts these around the code of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _etext[];

namespace softrvt::provider {
namespace {

int64_t InNanoseconds(rvt::Time time) { return time.time_since_epoch().count(); }

class OutsiderCheck final : public Component {
 public:
  OutsiderCheck(replay::Api& job, const SharedNetwork& network) : job_(job), network_(network) {}

  bool AcceptsPeer(rvt::Qpn, const rvt::QpAttributes& path) override {
    if (network_.WasEverOpen(path.route.destination)) return true;
    char peer[32];
    std::snprintf(peer, sizeof peer, "the peer QP 0x%06x", Raw(path.destination_qpn));
    job_.OnOutsidePeer(peer);
    return false;
  }

 private:
  replay::Api& job_;
  const SharedNetwork& network_;
};

}  // namespace

replay::Api* FindJob() {
  auto* entry = reinterpret_cast<replay::Api* (*)()>(dlsym(RTLD_DEFAULT, replay::kApiSymbol));
  return entry ? entry() : nullptr;
}

VirtualScheduler::VirtualScheduler(replay::Api& job, SharedNetwork& network)
    : job_(job), network_(network), self_(job.Self()) {
  job.IgnoreLocksOf({+__ehdr_start, +_etext});
}

std::unique_ptr<Link> VirtualScheduler::MakeLink(Device::Config& config) {
  const int station = network_.Join(config.addressing.own);
  if (station < 0) return errno = -station, nullptr;
  config.faults.direction = network_.OrdinalOf(station);
  return std::make_unique<VirtualLink>(job_, network_, station);
}

void VirtualScheduler::Drive(Device& device) {
  using enum rvt::Topic;
  devices_.push_back(&device);
  device.engine().Subscribe(*this, {kWork, kQps, kRecovery});
  device.Attach(std::make_unique<OutsiderCheck>(job_, network_));
}

int VirtualScheduler::Serve() {
  if (serving_) return 0;
  const int error = StartQuietThread(
      [](void* self) -> void* { static_cast<VirtualScheduler*>(self)->RunThread(); }, this);
  serving_ = error == 0;
  return error;
}

int VirtualScheduler::Watch(int descriptor, Trigger trigger, std::function<void()> on_readable) {
  if (const int error = Serve()) return error;
  job_.WakeDevice(self_, job_.Now());
  return watched_.Add(descriptor, trigger, std::move(on_readable));
}

void VirtualScheduler::RunThread() {
  job_.BecomeDevice(*this);
  uint64_t devices_gone = job_.DevicesGone();
  for (bool readable = false;;) {
    Lock lock(*this);
    if (std::exchange(devices_gone, job_.DevicesGone()) != job_.DevicesGone()) {
      for (Device* device : devices_) device->OnProcessGone();
    }
    if (readable) watched_.ServeOne();
    if (PumpAll()) job_.OnDelivery();
    rvt::Time deadline = NextDeadline();
    for (Device* device : devices_) {
      deadline = std::min(deadline, static_cast<VirtualLink&>(device->link()).NextArrival());
    }
    lock.Release();
    readable = job_.Sleep(InNanoseconds(deadline), watched_.descriptor());
  }
}

void VirtualScheduler::Reschedule() { job_.WakeDevice(self_, InNanoseconds(NextDeadline())); }

void VirtualScheduler::OnReleased() {
  std::exchange(poll_was_idle_, false) ? job_.OnEmptyPoll() : job_.OnVerb();
}

void VirtualScheduler::AfterPoll(Poll outcome, Lock&) {
  if (outcome == Poll::kTraffic) job_.OnDelivery();
  poll_was_idle_ = outcome == Poll::kIdle;
}

void VirtualScheduler::OnRetired(const rvt::Completion&) {
  job_.OnProgress();
  job_.OnDelivery();
}

// With rnr_retry 7, a missing receive keeps the clock running for ever.
void VirtualScheduler::OnMark(rvt::Qpn, rvt::Mark mark) {
  if (mark == rvt::Mark::kRnrWait) job_.OnFutileRetry();
}

void VirtualScheduler::Testify(char* text, size_t room) {
  std::string waits = Process::Get()->Find<Auditor>()->Describe();
  for (Device* device : devices_) waits += device->engine().DescribeWaits();
  std::snprintf(text, room, "%s", waits.empty() ? "no QP has unfinished work" : waits.c_str());
}

}  // namespace softrvt::provider
