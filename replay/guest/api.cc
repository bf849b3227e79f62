#include "replay/api.h"

#include <poll.h>

#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"
#include "replay/guest/tricks.h"

namespace softrvt::replay {
namespace {

constexpr uint64_t kFutilityOfARetry = 3200;      // ten thousand in a row make a deadlock
constexpr uint64_t kFutilityOfADevicesTurn = 32;  // its timers may never run out

class GuestApi final : public Api {
 public:
  int64_t Now() override { return job->now; }
  uint64_t Random() override { return replay::Self().entropy.Next(); }
  const char* NetworkPath() override { return job->network_path.data(); }
  Identity Self() override { return {replay::Self().process, OwnProcess().image}; }

  bool IsAlive(Identity identity) override {
    const Process& process = job->processes[identity.process];
    return process.used && process.image == identity.image;
  }

  uint64_t DevicesGone() override { return job->devices_gone; }

  void BecomeDevice(Witness& given) override {
    witness = &given;
    replay::Self().device = true;
    OwnProcess().device_thread = job->holder;
    --job->program_threads;
  }

  bool Sleep(int64_t deadline, int descriptor) override {
    const auto readable = [&] { return descriptor >= 0 && Readiness(descriptor, POLLIN) != 0; };
    if (deadline > job->now && readable()) return true;
    BeginWait("");
    job->futility += kFutilityOfADevicesTurn;
    Park(descriptor >= 0 ? kDescriptors : 0, deadline > kEndOfTime ? kNever : deadline);
    return false;
  }

  void WakeDevice(Identity owner, int64_t time) override {
    const int thread = job->processes[owner.process].device_thread;
    if (thread != kNobody && time <= kEndOfTime) WakeBy(*job, job->threads[thread], time);
  }

  void IgnoreLocksOf(std::span<const char> code) override { ignored_lockers = code; }
  void OnVerb() override { SchedulingPoint(); }
  void OnEmptyPoll() override { IdleInPoll(); }
  void OnDelivery() override { NoteDelivery(); }
  void OnProgress() override { NoteUsefulCall(); }
  void OnFutileRetry() override { job->futility += kFutilityOfARetry; }
  void OnOutsidePeer(const char* peer) override { Raise(Notice::kOutsidePeer, peer); }
  void SetUnseen(bool given) override { replay::Self().unseen = given; }
};

constinit GuestApi api;

}  // namespace

extern "C" [[gnu::visibility("default")]] Api* softrvt_replay() { return job ? &api : nullptr; }

}  // namespace softrvt::replay
