// poll, select and epoll: the kernel is asked with no timeout, and the waiting is ours.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"

namespace softrvt::replay {
namespace {

Nanos DeadlineInMilliseconds(int timeout) {
  return timeout < 0 ? kNever : After(*job, timeout * kMillisecond);
}

// What is written to a pseudo-terminal arrives by way of a kernel worker. poll and read wait for
// that, but epoll does not, so the terminals that it watches are polled first.
class EpolledTerminals {
 public:
  bool any() const { return count_ > 0; }

  void AddIfTerminal(int fd) {
    if (std::ranges::count(all(), fd, &pollfd::fd) > 0 || !IsTerminal(fd)) return;
    if (count_ == terminals_.size()) return Raise(Notice::kTableFull, "terminals under epoll");
    terminals_[count_++] = {fd, POLLIN};
  }

  void AwaitWorker() {
    if (any()) Kernel(SYS_poll, terminals_.data(), count_, 0);
  }

 private:
  std::span<pollfd> all() { return {terminals_.data(), count_}; }

  std::array<pollfd, 1024> terminals_ = {};  // polling a number that has been reused does no harm
  size_t count_ = 0;
};

constinit EpolledTerminals epolled_terminals;

// `look` returns how many descriptors are ready.
template <typename Look>
long WaitUntilReady(const Call& call, const Wait& wait, Look look) {
  const bool only_looks = wait.deadline <= job->now;
  bool waited = false;
  const long result = Await(call, wait, [&] {
    epolled_terminals.AwaitWorker();  // poll and select may be watching an epoll set
    const long ready = look();
    waited |= ready == 0;
    return ready == 0 ? kNotYet : ready;
  });
  if (result == kTimedOut && only_looks) Idle(call.name, wait.descriptor);
  // A descriptor that is always ready must not keep time from passing.
  if (result > 0 && !waited) SchedulingPoint(kMicrosecond);
  return result == kTimedOut ? 0 : result;
}

bool AwaitsOutsideInput(int fd) {
  if (Classify(fd) != FileKind::kOutside) return false;
  if (Readiness(fd, POLLIN) == 0) NoteOutsideInput(fd);
  return true;
}

long PollUntil(Call& call, Nanos deadline, const uint64_t* mask) {
  const std::span descriptors(call.Pointer<pollfd>(0), static_cast<unsigned>(call.Int(1)));
  const auto look = [&] { return Kernel(SYS_poll, descriptors.data(), descriptors.size(), 0); };
  if (const long error = look(); error < 0) return error;
  const bool outside = std::ranges::any_of(descriptors, [](const pollfd& each) {
    return (each.events & POLLIN) && AwaitsOutsideInput(each.fd);
  });
  const int only = descriptors.size() == 1 ? descriptors[0].fd : -1;
  return WaitUntilReady(
      call, {.deadline = deadline, .descriptor = only, .outside = outside, .mask = mask}, look);
}

long Poll(Call& call) { return PollUntil(call, DeadlineInMilliseconds(call.Int(2)), nullptr); }

long PollWithMask(Call& call) {
  timespec* const timeout = call.Pointer<timespec>(2);
  if (timeout && !IsValid(*timeout)) return -EINVAL;
  const Nanos deadline = DeadlineOf(timeout);
  const long result = PollUntil(call, deadline, call.Pointer<uint64_t>(3));
  if (deadline != kNever) *timeout = ToTimespec(TimeUntil(deadline));
  return result;
}

// The kernel overwrites the sets, so each look starts from a copy.
long SelectUntil(Call& call, Nanos deadline, const uint64_t* mask) {
  constexpr int kBits = 64, kMostDescriptors = 8192;
  const int count = std::min(call.Int(0), kMostDescriptors);
  if (count < 0) return -EINVAL;
  if (count < call.Int(0)) Raise(Notice::kTableFull, "descriptors in one select");
  const int words = (count + kBits - 1) / kBits;
  uint64_t asked[3][kMostDescriptors / kBits];
  const auto copy_sets = [&](bool restore) {
    for (int i = 0; i < 3; ++i) {
      uint64_t* const set = call.Pointer<uint64_t>(1 + i);
      if (set) restore ? std::copy_n(asked[i], words, set) : std::copy_n(set, words, asked[i]);
    }
  };
  copy_sets(false);
  bool outside = false;
  for (int fd = 0; call.argument[1] && fd < count; ++fd) {
    outside |= (asked[0][fd / kBits] >> fd % kBits & 1) && AwaitsOutsideInput(fd);
  }
  const long result =
      WaitUntilReady(call, {.deadline = deadline, .outside = outside, .mask = mask}, [&] {
        timeval at_once = {};
        copy_sets(true);
        return Kernel(SYS_select, count, call.argument[1], call.argument[2], call.argument[3],
                      &at_once);
      });
  if (result < 0) copy_sets(true);
  return result;
}

long Select(Call& call) {
  timeval* const timeout = call.Pointer<timeval>(4);
  const timespec length = timeout ? ToTimespec(*timeout) : timespec();
  if (!IsValid(length)) return -EINVAL;
  const Nanos deadline = DeadlineOf(timeout ? &length : nullptr);
  const long result = SelectUntil(call, deadline, nullptr);
  if (deadline != kNever) *timeout = ToTimeval(TimeUntil(deadline));
  return result;
}

long SelectWithMask(Call& call) {
  timespec* const timeout = call.Pointer<timespec>(4);
  if (timeout && !IsValid(*timeout)) return -EINVAL;
  const Nanos deadline = DeadlineOf(timeout);
  const uint64_t* const* const mask = call.Pointer<const uint64_t*>(5);
  const long result = SelectUntil(call, deadline, mask ? *mask : nullptr);
  if (deadline != kNever) *timeout = ToTimespec(TimeUntil(deadline));
  return result;
}

long Epoll(Call& call) {
  const timespec* const time = call.Pointer<timespec>(3);
  const bool precise = call.number == SYS_epoll_pwait2;
  if (precise && time && !IsValid(*time)) return -EINVAL;
  const Wait wait = {.deadline = precise ? DeadlineOf(time) : DeadlineInMilliseconds(call.Int(3)),
                     .descriptor = call.Int(0),
                     .outside = OwnProcess().watches_outside,
                     .mask = call.number == SYS_epoll_wait ? nullptr : call.Pointer<uint64_t>(4)};
  epoll_event* const events = call.Pointer<epoll_event>(1);
  const long count = WaitUntilReady(
      call, wait, [&] { return Kernel(SYS_epoll_wait, call.Int(0), events, call.Int(2), 0); });
  // They come in the order in which they became ready, which for a terminal is up to the worker.
  if (count > 1 && epolled_terminals.any()) {
    std::sort(events, events + count, [](auto a, auto b) { return a.data.u64 < b.data.u64; });
  }
  return count;
}

long ControlEpoll(Call& call) {
  const long result = call.PassOn();
  if (result != 0 || call.Int(1) == EPOLL_CTL_DEL) return result;
  if (call.Pointer<epoll_event>(3)->events & EPOLLIN) {
    OwnProcess().watches_outside |= AwaitsOutsideInput(call.Int(2));
    epolled_terminals.AddIfTerminal(call.Int(2));
  }
  Stir(*job, kDescriptors);
  return 0;
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(poll, Poll),          SOFTRVT_CALL(ppoll, PollWithMask),
    SOFTRVT_CALL(select, Select),      SOFTRVT_CALL(pselect6, SelectWithMask),
    SOFTRVT_CALL(epoll_wait, Epoll),   SOFTRVT_CALL(epoll_pwait, Epoll),
    SOFTRVT_CALL(epoll_pwait2, Epoll), SOFTRVT_CALL(epoll_ctl, ControlEpoll),
};

}  // namespace

std::span<const Handler> PollCalls() { return kCalls; }

}  // namespace softrvt::replay
