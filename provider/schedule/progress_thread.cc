#include "provider/schedule/progress_thread.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include "provider/schedule/poll_watch.h"
#include "provider/schedule/quiet_thread.h"
#include "rvt/invariant.h"

namespace softrvt::provider {
namespace {

// Since Linux 6.12 a thread that asks for a short time slice runs as soon as it is woken, even on
// the core of a thread that is spinning on memory for its work. Older kernels ignore the request.
void AskForPromptWakeUps() {
  struct {  // the first version of sched_attr, which glibc does not declare
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
  } attributes = {};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.slice_ns = 100'000;  // the shortest allowed
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

timespec ToTimespec(rvt::Duration length) {
  const lldiv_t parts = std::lldiv(std::max<int64_t>(length.count(), 0), std::nano::den);
  return {parts.quot, parts.rem};
}

}  // namespace

void Wait::Add(int descriptor) {
  SOFTRVT_INVARIANT(count_ < inputs_.size());
  if (descriptor >= 0) inputs_[count_++] = {descriptor, POLLIN};
}

bool Wait::Run(rvt::Duration limit) {
  limit = std::min(limit, timeout_);
  timespec length = ToTimespec(limit);
  timespec* const timeout = limit == kEndless ? nullptr : &length;
  return syscall(SYS_ppoll, inputs_.data(), count_, timeout, nullptr, 0) > 0;
}

bool Wait::Found(int descriptor) const {
  return std::ranges::any_of(std::span(inputs_).first(count_), [&](const pollfd& input) {
    return input.fd == descriptor && input.revents != 0;
  });
}

int ProgressThread::Start(std::function<Wait()> turn) {
  turn_ = std::move(turn);
  alarm_.Reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  if (!alarm_.valid()) return errno;
  wake_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_.valid()) return errno;

  const auto run = [](void* self) -> void* {
    return static_cast<ProgressThread*>(self)->Run(), self;
  };
  const int error = StartQuietThread(run, this);
  if (error) wake_.Reset();
  return error;
}

void ProgressThread::Wake() {
  if (started() && !std::exchange(woken_, true)) eventfd_write(wake_.get(), 1);
}

int ProgressThread::Watch(int descriptor, Scheduler::Trigger trigger,
                          std::function<void()> on_readable) {
  if (const int error = watched_.Add(descriptor, trigger, std::move(on_readable))) return error;
  Wake();
  return 0;
}

void ProgressThread::BeginTurn() {
  eventfd_t count = 0;
  if (std::exchange(woken_, false)) eventfd_read(wake_.get(), &count);
  if (std::exchange(watched_ready_, false)) watched_.ServeOne();
}

Wait ProgressThread::BeginNap(rvt::Time now) {
  SetAlarm(now);
  Wait wait;
  wait.Add(alarm_.get());
  return wait;
}

void ProgressThread::ProlongNap(rvt::Time now) {
  if (now - alarm_set_ >= kNap) SetAlarm(now);
}

// This also takes back an alarm that has rung.
void ProgressThread::SetAlarm(rvt::Time now) {
  const itimerspec once = {.it_value = ToTimespec(2 * kNap)};
  timerfd_settime(alarm_.get(), 0, &once, nullptr);
  alarm_set_ = now;
}

void ProgressThread::Run() {
  AskForPromptWakeUps();
  for (;;) {
    Wait wait = turn_();
    const int watched = watched_.descriptor();
    wait.Add(watched);
    wait.Add(wake_.get());
    wait.Run();
    watched_ready_ = wait.Found(watched);
  }
}

}  // namespace softrvt::provider
