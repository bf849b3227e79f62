// libc's calls that wait on descriptors. They matter only in virtual time, which passes in them.
#include <fcntl.h>
#include <poll.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"

namespace shim = softrvt::shim;

namespace {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1'000'000'000;

// Lets virtual time pass, and says what is left for the real call to do.
enum class Rest { kWait, kOnlyLook, kInterrupted };

Rest PassTime(const pollfd* descriptors, size_t count, int64_t timeout_ns, const char* call) {
  shim::Waiter* waiter = shim::CurrentWaiter();
  if (!waiter || !descriptors) return Rest::kWait;
  const int64_t rest =
      waiter->BeforeWait(descriptors, count, timeout_ns < 0 ? -1 : timeout_ns, call);
  if (rest != shim::Waiter::kInterrupted) return rest == 0 ? Rest::kOnlyLook : Rest::kWait;
  errno = EINTR;
  return Rest::kInterrupted;
}

template <typename Wait>
int WaitMilliseconds(const pollfd* descriptors, size_t count, int timeout, const char* call,
                     Wait wait) {
  const Rest rest = PassTime(descriptors, count, timeout * kMillisecond, call);
  return rest == Rest::kInterrupted ? -1 : wait(rest == Rest::kOnlyLook ? 0 : timeout);
}

void BeforeRead(int fd) {
  if (!shim::CurrentWaiter() || !shim::IsEmulated(fd)) return;
  const pollfd descriptor = {fd, POLLIN};
  const int64_t timeout_ns = fcntl(fd, F_GETFL) & O_NONBLOCK ? 0 : -1;
  // As if every handler had SA_RESTART: poll cannot tell which had.
  while (PassTime(&descriptor, 1, timeout_ns, "read") == Rest::kInterrupted) {
  }
}

}  // namespace

INTERPOSE(ssize_t, read, int fd, void* bytes, size_t count) {
  BeforeRead(fd);
  return NEXT(read)(fd, bytes, count);
}

INTERPOSE(ssize_t, __read_chk, int fd, void* bytes, size_t count, size_t room) {
  BeforeRead(fd);
  return NEXT(__read_chk)(fd, bytes, count, room);
}

INTERPOSE(int, poll, pollfd* descriptors, nfds_t count, int timeout) {
  return WaitMilliseconds(descriptors, count, timeout, "poll",
                          [&](int rest) { return NEXT(poll)(descriptors, count, rest); });
}

INTERPOSE(int, __poll_chk, pollfd* descriptors, nfds_t count, int timeout, size_t room) {
  return WaitMilliseconds(descriptors, count, timeout, "poll", [&](int rest) {
    return NEXT(__poll_chk)(descriptors, count, rest, room);
  });
}

INTERPOSE(int, ppoll, pollfd* descriptors, nfds_t count, const timespec* timeout,
          const sigset_t* mask) {
  constexpr timespec kNoTime = {};
  constexpr time_t kAsGoodAsNever = 1 << 30;
  const bool limited = timeout && timeout->tv_sec >= 0 && timeout->tv_sec < kAsGoodAsNever;
  const int64_t timeout_ns = limited ? timeout->tv_sec * kSecond + timeout->tv_nsec % kSecond : -1;
  const Rest rest = PassTime(descriptors, count, timeout_ns, "ppoll");
  if (rest == Rest::kInterrupted) return -1;
  return NEXT(ppoll)(descriptors, count, rest == Rest::kOnlyLook ? &kNoTime : timeout, mask);
}

INTERPOSE(int, epoll_wait, int fd, void* events, int room, int timeout) {
  const pollfd set = {fd, POLLIN};
  return WaitMilliseconds(&set, 1, timeout, "epoll_wait",
                          [&](int rest) { return NEXT(epoll_wait)(fd, events, room, rest); });
}

INTERPOSE(int, epoll_pwait, int fd, void* events, int room, int timeout, const sigset_t* mask) {
  const pollfd set = {fd, POLLIN};
  return WaitMilliseconds(&set, 1, timeout, "epoll_pwait", [&](int rest) {
    return NEXT(epoll_pwait)(fd, events, room, rest, mask);
  });
}
