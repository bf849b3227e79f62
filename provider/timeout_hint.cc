#include "provider/timeout_hint.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>

#include "provider/log.h"
#include "rvt/wire/header.h"

namespace softrvt::provider {
namespace {

// Two peers that take turns each wait for the other's timeouts too, and see only their own half.
constexpr double kLeastShare = 1.0 / 3;
constexpr rvt::Duration kLeastWait = std::chrono::milliseconds(500);

// Sums the time in which at least one QP was waiting for a timeout that then came.
class TimeoutMeter {
 public:
  explicit TimeoutMeter(rvt::Duration min_ack_timeout) : min_ack_timeout_(min_ack_timeout) {}

  void Watch(rvt::Engine& engine) {
    engine.Subscribe(taps_.emplace_back(*this, engine), {rvt::Topic::kRecovery});
  }
  rvt::Duration waited() const { return waited_; }

 private:
  struct Tap final : rvt::Observer {
    Tap(TimeoutMeter& meter, const rvt::Engine& engine) : meter(meter), engine(engine) {}

    void OnTimerExpired(rvt::Qpn qpn, rvt::TimerKind timer) override {
      if (timer != rvt::TimerKind::kAck && timer != rvt::TimerKind::kTidRetry) return;
      meter.Add(engine.now(), rvt::AckTimeoutOf(engine.QueryQp(*engine.FindQp(qpn)).timeout));
    }

    TimeoutMeter& meter;
    const rvt::Engine& engine;
  };

  void Add(rvt::Time now, rvt::Duration timeout) {
    waited_ += std::min(std::max(timeout, min_ack_timeout_), now - last_expiry_);
    last_expiry_ = now;
  }

  const rvt::Duration min_ack_timeout_;
  std::deque<Tap> taps_;
  rvt::Duration waited_{0};
  rvt::Time last_expiry_;
};

}  // namespace

void HintAtTimeouts(Process& process, topology::Job& job, rvt::Duration min_ack_timeout) {
  TimeoutMeter& meter = process.Attach(std::make_unique<TimeoutMeter>(min_ack_timeout));
  for (const auto& device : process.devices()) meter.Watch(device->engine());
  process.AtExit([&process, &job, &meter, start = process.scheduler().Now()] {
    const std::chrono::duration<double> waited = meter.waited();
    const std::chrono::duration<double> lived = process.scheduler().Now() - start;
    if (waited < kLeastWait || waited < kLeastShare * lived || !job.ClaimHint()) return;
    Warn(
        "%.1f s of %.1f s went to ACK timeouts; --recovery adaptive avoids most of them, and "
        "--virtual skips the waiting",
        waited.count(), lived.count());
  });
}

}  // namespace softrvt::provider
