// Connections between one user's processes on one machine. A listener has a name in the abstract
// namespace, so it has no file and goes with its process. No call waits.
#pragma once

#include <string>

namespace softrvt::provider::local {

// These return a descriptor, or -1 with errno set. `type` is SOCK_STREAM or SOCK_SEQPACKET. Another
// user's process counts as absent: Connect gives ECONNREFUSED, and Accept passes it over.
int Listen(const std::string& name, int type);
int Connect(const std::string& name, int type);
int Accept(int listener);

}  // namespace softrvt::provider::local
