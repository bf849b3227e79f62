// Who drives the engine. A thread that polls an empty CQ does so itself, while the progress thread
// naps. When polling stops, the progress thread watches the link and the next deadline.
#include <pthread.h>
#include <sched.h>

#include "provider/device/device.h"
#include "provider/device/piggyback.h"

namespace softrvt::provider {
namespace {

// A timer must not expire over an answer that is already in the socket, but a flood must not keep
// it from expiring either.
constexpr int kMaxReadsBeforeTimers = 256;
constexpr int kMaxReadsPerTurn = 16;

bool IsLoneAck(rvt::PacketBatch& batch) {
  return batch.packets().size() == 1 && batch.packets().front().tag.kind == rvt::PacketKind::kAck;
}

}  // namespace

Device::Lock::Lock(Device& device) : device_(device) {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  if (!device_.mutex_.try_lock()) {
    ++device_.waiters_;
    device_.mutex_.lock();
    --device_.waiters_;
  }
  device_.engine_.SetTime(device_.link_->Now());
}

Device::Lock::~Lock() {
  Device& device = device_;
  if (!hold_output_ || !device.thread_napping_) device.Transmit();
  if (!device.thread_napping_) {
    const rvt::Time deadline = device.NextDeadline();
    if (deadline < device.thread_deadline_) {
      device.thread_deadline_ = deadline;
      device.thread_.Wake();
    }
  }
  device.mutex_.unlock();
  pthread_setcancelstate(cancel_state_, nullptr);
}

rvt::Time Device::NextDeadline() const {
  rvt::Time deadline = engine_.NextDeadline();
  for (const auto& component : components_) {
    deadline = std::min(deadline, component->NextDeadline());
  }
  return deadline;
}

bool Device::ReceiveAndRunTimers() {
  const bool received = link_->Receive(*this);
  const rvt::Time now = engine_.now();
  if (NextDeadline() > now) return received;

  for (int reads = 0; received && reads < kMaxReadsBeforeTimers; ++reads) {
    if (engine_.NextDeadline() > now || !link_->Receive(*this)) break;
  }
  engine_.RunTimers();
  for (const auto& component : components_) {
    if (component->NextDeadline() <= now) component->RunTimers();
  }
  return received;
}

bool Device::Transmit() {
  bool sent = false;
  while (engine_.HasOutput() || !batch_.empty()) {
    if (!batch_.full()) engine_.Transmit(batch_);
    if (batch_.empty()) break;
    if (link_->joins_runs()) MoveRiderToEnd(batch_.packets());
    link_->Send(batch_.packets());
    batch_.Clear();
    sent = true;
  }
  return sent;
}

bool Device::Progress() {
  const bool received = ReceiveAndRunTimers();
  Transmit();
  return received;
}

size_t Device::Poll(rvt::Cq& cq, std::span<rvt::Completion> completions) {
  Backoff::Step step = Backoff::Step::kSpin;
  rvt::Time now;
  rvt::Time deadline;
  std::array<int, 2> descriptors{};
  {
    Lock lock(*this);
    lock.HoldOutput();
    now = engine_.now();
    size_t count = engine_.PollCq(cq, completions);
    if (count > 0) {
      poll_watch_.OnPoll(now, true);
      return count;
    }
    coalescer_.OnEmptyPoll();
    const bool sent = Transmit();
    const bool received = ReceiveAndRunTimers();
    count = engine_.PollCq(cq, completions);
    if (count > 0 && engine_.HasOutput()) engine_.Transmit(batch_);
    lock.HoldOutput(IsLoneAck(batch_) && coalescer_.OnDelivery(now));

    if (thread_napping_) thread_.ProlongNap(now);
    poll_watch_.OnPoll(now, count > 0);
    if (!thread_napping_ && poll_watch_.ThreadMayNap(now)) thread_.Wake();
    if (count > 0 || sent || received || engine_.HasOutput()) {
      backoff_.OnActivity(now);
      return count;
    }
    deadline = NextDeadline();
    link_->OnIdle(deadline);
    if (thread_.started()) step = backoff_.OnIdlePoll(now);
    if (step == Backoff::Step::kSleep) descriptors = LinkDescriptors();
  }
  StepAside(step, now, deadline, descriptors);
  return 0;
}

void Device::StepAside(Backoff::Step step, rvt::Time now, rvt::Time deadline,
                       std::array<int, 2> descriptors) {
  if (step == Backoff::Step::kSleep) {
    pollfd arrivals[] = {{descriptors[0], POLLIN}, {descriptors[1], POLLIN}};
    WaitForInput(arrivals, std::min(deadline - now, kNap / 2));
  } else if (step == Backoff::Step::kYield) {
    sched_yield();
    const Lock lock(*this);
    backoff_.OnYielded(now, engine_.now());
  } else {
    // The mutex is not fair: a poller would take it again before a woken waiter could.
    constexpr int kMaxYields = 64;
    for (int yields = 0; waiters_ > 0 && yields < kMaxYields; ++yields) sched_yield();
  }
}

void Device::HandOver() {
  poll_watch_.OnHandOver();
  if (thread_napping_) thread_.Wake();
}

int Device::StartThread() {
  if (thread_.started() || link_->descriptor() < 0) return 0;
  return thread_.Start([this] { return TakeTurn(); });
}

int Device::Watch(const shim::PrivateFd& descriptor, Component& component) {
  const int error = StartThread();
  return error ? error : thread_.Watch(descriptor.get(), component);
}

ProgressThread::Plan Device::TakeTurn() {
  const Lock lock(*this);
  const rvt::Time now = engine_.now();
  thread_.BeginTurn();
  // The end of a conversation leaves an ACK behind, which is no sign that the program needs us.
  const bool last_ack = IsLoneAck(batch_);
  const bool sent = Transmit() && !last_ack;
  const bool received = Progress();
  if (thread_napping_ && (sent || received) && !poll_watch_.ThreadMayNap(now)) {
    poll_watch_.OnNeglect(now);
  }
  thread_napping_ = poll_watch_.ThreadMayNap(now);
  if (thread_napping_) return thread_.BeginNap(now);

  // Reading on is cheaper than asking the kernel whether there is more.
  for (int reads = 0; received && waiters_ == 0 && reads < kMaxReadsPerTurn;) {
    engine_.SetTime(link_->Now());
    if (Progress()) {
      ++reads;
    } else if (!stream_watch_.ThreadStaysAwake(engine_.now())) {
      break;
    }
  }

  // Waking for a timer that has since been stopped costs less than being woken for each new one.
  if (thread_deadline_ <= now) thread_deadline_ = rvt::kNever;
  thread_deadline_ = std::min(thread_deadline_, NextDeadline());
  if (thread_deadline_ == rvt::kNever) return {.descriptors = LinkDescriptors()};
  return {.descriptors = LinkDescriptors(), .timeout = thread_deadline_ - link_->Now()};
}

}  // namespace softrvt::provider
