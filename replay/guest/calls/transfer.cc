// Reading and writing. Pipes and sockets stay the kernel's: with one thread running, their state
// follows from the schedule. A call that would block is tried whenever one of them may have
// changed.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"

namespace softrvt::replay {
namespace {

// How a call's arguments describe its bytes.
enum class Layout : uint8_t { kBuffer, kVector, kMessage, kOther };

struct Shape {
  bool sends;
  Layout layout;
  int flags_index = 0;  // of its MSG_* flags, if it has any
};

std::span<const iovec> BuffersOf(const Call& call, Layout layout, iovec& only) {
  switch (layout) {
    case Layout::kBuffer:
      only = {call.Pointer<void>(1), static_cast<size_t>(call.argument[2])};
      return {&only, 1};
    case Layout::kVector:
      return {call.Pointer<iovec>(1), static_cast<size_t>(call.Int(2))};
    case Layout::kMessage:
      return {call.Pointer<msghdr>(1)->msg_iov, call.Pointer<msghdr>(1)->msg_iovlen};
    case Layout::kOther:
      break;
  }
  return {};
}

long ReadRandomly(const Call& call, Layout layout) {
  iovec only;
  size_t total = 0;
  for (const iovec& buffer : BuffersOf(call, layout, only)) {
    FillRandomly(buffer.iov_base, buffer.iov_len);
    total += buffer.iov_len;
  }
  return static_cast<long>(total);
}

long ReadFromOutside(const Call& call, bool blocks) {
  const int fd = call.Int(0);
  if (Readiness(fd, POLLIN) == 0) {
    NoteOutsideInput(fd);
    if (!blocks) return Idle(call.name, fd), -EAGAIN;
    const long error = Await(call, {.descriptor = fd, .restartable = true, .outside = true},
                             [&] { return Readiness(fd, POLLIN) ? 0 : kNotYet; });
    if (error) return error;
  }
  NoteProgress(*job);
  return call.PassOn();
}

class Transfer {
 public:
  Transfer(const Call& call, const Shape& shape, bool socket)
      : call_(call),
        shape_(shape),
        socket_(socket),
        fd_(call.Int(0)),
        flags_(shape.flags_index ? call.Int(shape.flags_index) : 0) {}

  long Run() {
    UpdateTimerDescriptors();
    long result = Attempt(call_);
    const bool wants_all = shape_.sends || (flags_ & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
    const bool blocks = (result == kNotYet || (result > 0 && wants_all)) &&
                        !(flags_ & (MSG_DONTWAIT | MSG_ERRQUEUE)) && IsBlocking(fd_);
    if (result == kNotYet && !blocks) return Idle(call_.name, fd_), -EAGAIN;
    if (result == kNotYet) result = Block(call_);
    if (result > 0 && blocks && wants_all) result = Finish(result);
    if (result > 0 && (flags_ & MSG_PEEK)) return SchedulingPoint(), result;
    if (result > 0) Publish(kDescriptors);
    if (result == 0 || result == -EPIPE) NoteQuery(call_);
    return result;
  }

 private:
  long Attempt(const Call& call) const {
    const long result = PassOnWithoutBlocking(call, fd_);
    if (result > 0 && socket_) SettleSocket(fd_, !shape_.sends);
    return result == -EAGAIN ? kNotYet : result;
  }

  long Block(const Call& call) const {
    const Nanos deadline =
        socket_ ? SocketDeadline(fd_, shape_.sends ? SO_SNDTIMEO : SO_RCVTIMEO) : kNever;
    const Wait wait = {.deadline = deadline, .descriptor = fd_, .restartable = deadline == kNever};
    const long result = Await(call, wait, [&] { return Attempt(call); });
    return result == kTimedOut ? -EAGAIN : result;
  }

  // On a stream, a blocking call moves all its bytes, unless something goes wrong on the way.
  long Finish(size_t done) const {
    int type = SOCK_STREAM;
    socklen_t size = sizeof type;
    if (!shape_.sends) Kernel(SYS_getsockopt, fd_, SOL_SOCKET, SO_TYPE, &type, &size);
    iovec only;
    size_t start = 0;
    for (const iovec& buffer : BuffersOf(call_, shape_.layout, only)) {
      while (type == SOCK_STREAM && done < start + buffer.iov_len) {
        Stir(*job, kDescriptors);
        Call rest = call_;
        rest.number = !socket_ ? SYS_write : shape_.sends ? SYS_sendto : SYS_recvfrom;
        rest.argument = {fd_, AsRegister(buffer.iov_base) + AsRegister(done - start),
                         AsRegister(start + buffer.iov_len - done), flags_ & ~MSG_MORE};
        const long moved = Block(rest);
        if (moved <= 0) return static_cast<long>(done);
        done += moved;
      }
      start += buffer.iov_len;
    }
    return static_cast<long>(done);
  }

  const Call& call_;
  const Shape shape_;
  const bool socket_;
  const int fd_;
  const int flags_;
};

long Move(Call& call, const Shape& shape) {
  const FileKind kind = Classify(call.Int(0));
  if (shape.sends && shape.flags_index) call.argument[shape.flags_index] &= ~MSG_MORE;
  if (kind == FileKind::kSocket || kind == FileKind::kChannel) {
    return Transfer(call, shape, kind == FileKind::kSocket).Run();
  }
  // Output takes no time and draws no choice, so that a run is the same on a terminal and in a
  // file.
  if (shape.sends) {
    NoteProgress(*job);
    Stir(*job, kDescriptors);  // for inotify
    return call.PassOn();
  }
  if (kind == FileKind::kRandom) return ReadRandomly(call, shape.layout);
  if (kind == FileKind::kPlain) return NoteQuery(call), call.PassOn();
  const bool dont_wait = shape.flags_index && (call.Int(shape.flags_index) & MSG_DONTWAIT);
  return ReadFromOutside(call, !dont_wait && IsBlocking(call.Int(0)));
}

template <bool kSends, Layout kLayout, int kFlagsIndex = 0>
long Serve(Call& call) {
  return Move(call, {kSends, kLayout, kFlagsIndex});
}

// Either end may be what blocks, and both may move fewer bytes than were asked for.
template <int kInput, int kOutput>
long Splice(Call& call) {
  const int input = call.Int(kInput), output = call.Int(kOutput);
  const bool dont_wait =
      call.number != SYS_sendfile && (call.Int(call.number == SYS_tee ? 3 : 5) & SPLICE_F_NONBLOCK);
  const bool outside = Classify(output) == FileKind::kOutside;
  const Wait wait = {
      .descriptor = input, .restartable = true, .outside = Classify(input) == FileKind::kOutside};
  const long result = Await(call, wait, [&]() -> long {
    const bool has_input = Readiness(input, POLLIN) != 0;
    const long moved = !has_input ? -EAGAIN
                       : outside  ? call.PassOn()
                                  : PassOnWithoutBlocking(call, output);
    return moved == -EAGAIN && !dont_wait && IsBlocking(has_input ? output : input) ? kNotYet
                                                                                    : moved;
  });
  if (result == -EAGAIN) Idle(call.name, input);
  if (result > 0) SettleSocket(output, false);
  if (result > 0) Publish(kDescriptors);
  return result;
}

using enum Layout;

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(read, Serve<false, kBuffer>),
    SOFTRVT_CALL(readv, Serve<false, kVector>),
    SOFTRVT_CALL(preadv2, Serve<false, kVector>),
    SOFTRVT_CALL(recvfrom, Serve<false, kBuffer, 3>),
    SOFTRVT_CALL(recvmsg, Serve<false, kMessage, 2>),
    SOFTRVT_CALL(recvmmsg, Serve<false, kOther, 3>),
    SOFTRVT_CALL(write, Serve<true, kBuffer>),
    SOFTRVT_CALL(writev, Serve<true, kVector>),
    SOFTRVT_CALL(pwritev2, Serve<true, kVector>),
    SOFTRVT_CALL(sendto, Serve<true, kBuffer, 3>),
    SOFTRVT_CALL(sendmsg, Serve<true, kMessage, 2>),
    SOFTRVT_CALL(sendmmsg, Serve<true, kOther, 3>),
    SOFTRVT_CALL(sendfile, Splice<1, 0>),
    SOFTRVT_CALL(splice, Splice<0, 2>),
    SOFTRVT_CALL(tee, Splice<0, 1>),
};

}  // namespace

std::span<const Handler> TransferCalls() { return kCalls; }

}  // namespace softrvt::replay
