// Linux namespaces, which an ordinary user can have unless the machine forbids it.
#pragma once

#include <sys/types.h>

#include <string>

namespace softrvt::cli {

// Moves this process, which must have one thread, into a network of its own: loopback, and eth0
// with the address 192.0.2.1, which leads nowhere. The host's name there is "localhost". `others`
// names more namespaces to make, such as CLONE_NEWPID. The user keeps its IDs.
//
// Returns why the machine refuses, with nothing changed, or "". Throws if it fails later on.
std::string Isolate(int others = 0);

bool SharesNetworkWith(pid_t pid);

// Moves this process into the network of `pid`. False if that is not allowed.
bool JoinNetworkOf(pid_t pid);

}  // namespace softrvt::cli
