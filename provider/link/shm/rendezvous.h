// How a writer gives a ring to its reader. Each port listens on a local socket. The connection then
// serves as the ring's bell, and hangs up when either end is gone. No call waits.
#pragma once

#include <memory>

#include "provider/link/shm/ring.h"

namespace softrvt::provider::shm {

// As in local_socket.h.
int Listen(const rvt::Endpoint& port);
int Connect(const rvt::Endpoint& port);

// Both return null, with errno set, on failure. EAGAIN says that the ring is yet to come.
std::unique_ptr<RingMemory> OfferRing(int connection, size_t bytes, const rvt::IpAddress& source);
std::unique_ptr<RingMemory> TakeRing(int connection, rvt::IpAddress& source);

bool RingBell(int connection);  // false if the reader is gone
void SilenceBell(int connection);

}  // namespace softrvt::provider::shm
