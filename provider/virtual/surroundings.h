// What, besides the device, could end a wait of the program's.
#pragma once

#include <poll.h>

#include <span>

namespace softrvt::provider {

struct Watched {
  bool ours = false;     // a completion channel, async events or a CM channel
  bool foreign = false;  // anything else
};

// Looks inside epoll descriptors too.
Watched Classify(std::span<const pollfd> descriptors);

bool HasOtherThreads();
bool HasTcpConnection();

}  // namespace softrvt::provider
