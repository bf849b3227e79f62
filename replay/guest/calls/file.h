// What is behind a descriptor, which decides how a call on it is served.
#pragma once

#include <sys/types.h>

#include "replay/guest/call.h"

namespace softrvt::replay {

enum class FileKind : uint8_t {
  kPlain,    // a file, a directory or a bad descriptor: the call will not block
  kRandom,   // /dev/random or /dev/urandom
  kOutside,  // a terminal, or a pipe or socket that the launcher had
  kSocket,
  kChannel,  // a pipe, an eventfd or the like, within the job
};

FileKind Classify(int fd);
bool IsTerminal(int fd);

// The process behind a pidfd, or 0.
pid_t ProcessOfDescriptor(int fd);

// Which of `events`, or of the conditions that poll always reports, hold now.
int Readiness(int fd, short events);

bool IsBlocking(int fd);
// Makes the call with O_NONBLOCK on `fd`. Nothing else of the job runs that could notice.
long PassOnWithoutBlocking(const Call& call, int fd);

// When a blocking call on a socket gives up. `option` is SO_RCVTIMEO or SO_SNDTIMEO.
Nanos SocketDeadline(int fd, int option);
// Waits in real time until a TCP socket has nothing left to do by itself.
void SettleSocket(int fd, bool after_receiving);

// A wait that input from outside could end has ended. That is news unless nothing else can run.
void NoteOutsideInput(int fd);

}  // namespace softrvt::replay
