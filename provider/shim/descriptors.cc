// libc's calls on descriptors.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"

namespace shim = softrvt::shim;

namespace {

int Fail(int error) {
  errno = error;
  return -1;
}

bool IsTombstone(int fd) { return fd <= shim::DescriptorWatcher::kFirstTombstone; }

// The call goes on, and the kernel refuses it as it does any negative descriptor.
void NoteUse(int fd) {
  if (!IsTombstone(fd)) [[likely]] {
    return;
  }
  if (shim::DescriptorWatcher* watcher = shim::descriptor_watcher) watcher->OnTombstoneUsed(fd);
}

template <typename Duplicate>
int DuplicateOnto(int original, int target, Duplicate duplicate) {
  if (shim::IsHidden(original)) return Fail(EBADF);
  if (!shim::Vacate(target)) return -1;
  const int copy = duplicate();
  shim::NoteDuplicate(original, copy);
  return copy;
}

int Control(int (*next)(int, int, ...), int fd, int command, void* argument) {
  const int result = next(fd, command, argument);
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) shim::NoteDuplicate(fd, result);
  return result;
}

}  // namespace

INTERPOSE(ssize_t, write, int fd, const void* bytes, size_t count) {
  NoteUse(fd);
  ssize_t result = 0;
  return shim::WriteEmulated(fd, bytes, count, result) ? result : NEXT(write)(fd, bytes, count);
}

INTERPOSE(ssize_t, read, int fd, void* bytes, size_t count) {
  NoteUse(fd);
  return NEXT(read)(fd, bytes, count);
}

INTERPOSE(int, poll, pollfd* descriptors, nfds_t count, int timeout) {
  if (descriptors && shim::descriptor_watcher) {
    for (nfds_t i = 0; i < count; ++i) NoteUse(descriptors[i].fd);
  }
  return NEXT(poll)(descriptors, count, timeout);
}

INTERPOSE(int, close, int fd) {
  if (shim::IsHidden(fd)) return Fail(EBADF);
  shim::DescriptorWatcher* const watcher = shim::descriptor_watcher;
  const bool watched = watcher && (IsTombstone(fd) || shim::IsEmulated(fd));
  const int result = shim::Close(fd, NEXT(close));
  if (!watched) return result;
  const int saved_errno = errno;
  watcher->OnClosed(fd);
  errno = saved_errno;
  return result;
}

INTERPOSE(int, close_range, unsigned first, unsigned last, int flags) {
  if (first > last || (flags & CLOSE_RANGE_CLOEXEC)) return NEXT(close_range)(first, last, flags);
  for (unsigned fd = first; fd <= last && fd < shim::EndOfTable(); ++fd) {
    if (!shim::IsHidden(static_cast<int>(fd))) {
      shim::Forget(static_cast<int>(fd));
      continue;
    }
    if (first < fd && NEXT(close_range)(first, fd - 1, flags) != 0) return -1;
    first = fd + 1;
  }
  return first <= last ? NEXT(close_range)(first, last, flags) : 0;
}

INTERPOSE(void, closefrom, int first) {
  const int end = static_cast<int>(shim::EndOfTable());
  for (int fd = std::max(first, 0); fd < end; ++fd) Interposed_close(fd);
  NEXT(closefrom)(std::max(first, end));
}

INTERPOSE(int, dup, int fd) {
  return DuplicateOnto(fd, -1, [&] { return NEXT(dup)(fd); });
}
INTERPOSE(int, dup2, int fd, int target) {
  return DuplicateOnto(fd, target, [&] { return NEXT(dup2)(fd, target); });
}
INTERPOSE(int, dup3, int fd, int target, int flags) {
  return DuplicateOnto(fd, target, [&] { return NEXT(dup3)(fd, target, flags); });
}

#define INTERPOSE_FCNTL(name)                          \
  INTERPOSE(int, name, int fd, int command, ...) {     \
    va_list arguments;                                 \
    va_start(arguments, command);                      \
    void* argument = va_arg(arguments, void*);         \
    va_end(arguments);                                 \
    return Control(NEXT(name), fd, command, argument); \
  }
INTERPOSE_FCNTL(fcntl)
INTERPOSE_FCNTL(fcntl64)

// A forked worker usually leaves this way, and its peer still needs the last ACK.
INTERPOSE(void, _exit, int status) {
  shim::OnImmediateExit();
  NEXT(_exit)(status);
}
INTERPOSE(void, _Exit, int status) {
  shim::OnImmediateExit();
  NEXT(_Exit)(status);
}
