// Opening, closing, locking and asking about files.
#include "replay/guest/calls/file.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <algorithm>
#include <optional>

#include "replay/guest/calls/stand_in.h"
#include "replay/guest/calls/timer.h"
#include "replay/guest/text.h"

namespace softrvt::replay {
namespace {

// Closing can end a wait: for the end of a stream, or for a lock.
long AfterClosing(long result, unsigned first, unsigned last) {
  DropTimerDescriptors(first, last);
  Stir(*job, kDescriptors);
  return result;
}

long Close(Call& call) { return AfterClosing(call.PassOn(), call.Int(0), call.Int(0)); }

long Duplicate(Call& call) {
  const long result = call.PassOn();
  if (result < 0 || call.Int(0) == call.Int(1)) return result;
  return AfterClosing(result, call.Int(1), call.Int(1));
}

long CloseRange(Call& call) {
  const long result = call.PassOn();
  if (result != 0 || (call.Int(2) & CLOSE_RANGE_CLOEXEC)) return result;
  return AfterClosing(result, call.Int(0), call.Int(1));
}

// tee tells an empty pipe with a writer from one without, and takes nothing out of it.
bool HasHadWriter(int fd) {
  int scratch[2];
  if (Readiness(fd, POLLIN) != 0 || Kernel(SYS_pipe2, scratch, O_CLOEXEC) != 0) return true;
  const long result = Kernel(SYS_tee, fd, scratch[1], 1, SPLICE_F_NONBLOCK);
  for (const int end : scratch) Kernel(SYS_close, end);
  return result != 0;
}

// Each end of a FIFO waits in open for the other.
long OpenFifo(Call& call, int flags_index) {
  const int flags = call.Int(flags_index);
  call.argument[flags_index] |= O_NONBLOCK;
  const long fd = Await(call, {.restartable = true}, [&] {
    const long result = call.PassOn();
    return result == -ENXIO ? kNotYet : result;
  });
  if (fd < 0) return fd;
  Kernel(SYS_fcntl, fd, F_SETFL, flags);
  Stir(*job, kDescriptors);
  if ((flags & O_ACCMODE) != O_RDONLY || Classify(static_cast<int>(fd)) == FileKind::kOutside) {
    return fd;
  }
  const long error = Await(call, {.restartable = true},
                           [&] { return HasHadWriter(static_cast<int>(fd)) ? 0 : kNotYet; });
  return error ? (Kernel(SYS_close, fd), error) : fd;
}

long Open(Call& call, int directory, int path_index) {
  const char* const path = call.Pointer<char>(path_index);
  const int flags = call.Int(path_index + 1);
  struct stat status = {};
  const bool exists =
      !(flags & (O_PATH | O_DIRECTORY)) && Kernel(SYS_newfstatat, directory, path, &status, 0) == 0;
  if (exists && S_ISFIFO(status.st_mode) && !(flags & O_NONBLOCK)) {
    return OpenFifo(call, path_index + 1);
  }
  NoteQuery(call);
  if (const std::optional<long> fd = exists ? OpenStandIn(path, flags) : std::nullopt) return *fd;
  return call.PassOn();
}

long AwaitLock(Call& call) {
  return Await(call, {.descriptor = call.Int(0), .restartable = true}, [&] {
    const long result = call.PassOn();
    return result == -EAGAIN || result == -EACCES ? kNotYet : result;
  });
}

long LockFile(Call& call) {
  Stir(*job, kDescriptors);
  if (call.Int(1) & (LOCK_NB | LOCK_UN)) return NoteQuery(call), call.PassOn();
  call.argument[1] |= LOCK_NB;
  return AwaitLock(call);
}

long ControlFile(Call& call) {
  const int command = call.Int(1);
  const bool waits = command == F_SETLKW || command == F_OFD_SETLKW;
  if (waits || command == F_SETLK || command == F_OFD_SETLK) Stir(*job, kDescriptors);
  if (!waits) return NoteQuery(call), call.PassOn();
  call.argument[1] = command == F_SETLKW ? F_SETLK : F_OFD_SETLK;
  return AwaitLock(call);
}

// stdio sizes its buffers by st_blksize. If a terminal's differed from a pipe's, so would the heap.
template <int kIndex>
long Status(Call& call) {
  NoteQuery(call);
  const long result = call.PassOn();
  struct stat* const status = call.Pointer<struct stat>(kIndex);
  if (result == 0 && S_ISCHR(status->st_mode)) status->st_blksize = 4096;
  return result;
}

long Query(Call& call) { return NoteQuery(call), call.PassOn(); }

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(open, [](Call& call) { return Open(call, AT_FDCWD, 0); }),
    SOFTRVT_CALL(openat, [](Call& call) { return Open(call, call.Int(0), 1); }),
    SOFTRVT_CALL(close, Close),
    SOFTRVT_CALL(close_range, CloseRange),
    SOFTRVT_CALL(dup2, Duplicate),
    SOFTRVT_CALL(dup3, Duplicate),
    SOFTRVT_CALL(flock, LockFile),
    SOFTRVT_CALL(fcntl, ControlFile),
    SOFTRVT_CALL(fstat, Status<1>),
    SOFTRVT_CALL(newfstatat, Status<2>),
    SOFTRVT_CALL(stat, Query),
    SOFTRVT_CALL(lstat, Query),
    SOFTRVT_CALL(statx, Query),
    SOFTRVT_CALL(access, Query),
    SOFTRVT_CALL(faccessat, Query),
    SOFTRVT_CALL(faccessat2, Query),
    SOFTRVT_CALL(mkdir, Query),
    SOFTRVT_CALL(pread64, Query),
    SOFTRVT_CALL(ioctl, Query),
    SOFTRVT_CALL(getppid, Query),
};

}  // namespace

FileKind Classify(int fd) {
  using enum FileKind;
  struct stat status = {};
  if (Kernel(SYS_fstat, fd, &status) != 0) return kPlain;
  if (S_ISCHR(status.st_mode)) {
    constexpr dev_t kRandomDevice = 0x108, kUrandomDevice = 0x109;
    if (status.st_rdev == kRandomDevice || status.st_rdev == kUrandomDevice) return kRandom;
    if (!IsTerminal(fd)) return kPlain;
    constexpr dev_t kControllingTerminal = 0x500;
    if (status.st_rdev == kControllingTerminal) return kOutside;
  } else if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISBLK(status.st_mode)) {
    // Some kernels give eventfds and their like the mode of a file. A file is always ready.
    const bool anonymous = S_ISREG(status.st_mode) && status.st_size == 0 &&
                           Readiness(fd, POLLRDNORM | POLLWRNORM) != (POLLRDNORM | POLLWRNORM);
    return anonymous ? kChannel : kPlain;
  }
  if (std::ranges::count(job->outside_files, FileId{status.st_dev, status.st_ino})) return kOutside;
  return S_ISSOCK(status.st_mode) ? kSocket : kChannel;
}

bool IsTerminal(int fd) {
  termios settings = {};
  return Kernel(SYS_ioctl, fd, TCGETS, &settings) == 0;
}

pid_t ProcessOfDescriptor(int fd) {
  std::array<char, 512> text = {};
  (Text(text) << "/proc/self/fdinfo/").Number(static_cast<unsigned>(fd));
  const long info = Kernel(SYS_open, text.data(), O_RDONLY | O_CLOEXEC);
  const long size = Kernel(SYS_read, info, text.data(), text.size() - 1);
  Kernel(SYS_close, info);
  const std::string_view lines(text.data(), std::max(size, 0L));
  pid_t pid = 0;
  for (auto digit = std::ranges::search(lines, std::string_view("\nPid:\t")).end();
       digit != lines.end() && *digit >= '0' && *digit <= '9'; ++digit) {
    pid = 10 * pid + (*digit - '0');
  }
  return pid;
}

int Readiness(int fd, short events) {
  pollfd descriptor = {fd, events};
  Kernel(SYS_poll, &descriptor, 1, 0);
  return descriptor.revents;
}

bool IsBlocking(int fd) { return !(Kernel(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK); }

long PassOnWithoutBlocking(const Call& call, int fd) {
  const long flags = Kernel(SYS_fcntl, fd, F_GETFL);
  if (flags & O_NONBLOCK) return call.PassOn();
  Kernel(SYS_fcntl, fd, F_SETFL, flags | O_NONBLOCK);
  const long result = call.PassOn();
  Kernel(SYS_fcntl, fd, F_SETFL, flags);
  return result;
}

void NoteOutsideInput(int fd) {
  if (job->program_threads == 1) return;
  std::array<char, 32> name;
  fd == 0 ? Text(name) << "standard input" : (Text(name) << "descriptor ").Number(fd);
  Raise(Notice::kOutsideInput, name.data());
}

std::span<const Handler> FileCalls() { return kCalls; }

}  // namespace softrvt::replay
