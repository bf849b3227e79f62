// Asks a running process what its QPs are waiting for. Each process has a Unix datagram socket in
// the abstract namespace, named after its PID, which leaves no file behind. The kernel vouches for
// the credentials of both ends.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

namespace softrvt::check {

// Returns a non-blocking socket for this process, or -1.
int OpenWaitsSocket();

// Takes one query from the socket, and answers it if it is from this user or from root.
void AnswerWaitsQuery(int socket, const std::function<std::string()>& describe);

struct WaitsAnswer {
  enum class Outcome { kAnswered, kNoDevice, kSilent };
  Outcome outcome = Outcome::kSilent;
  std::string text;
};

WaitsAnswer AskForWaits(pid_t pid, std::chrono::seconds patience);

}  // namespace softrvt::check
