// A second socket that sends for a port on 127.0.0.1, connected to the peer that it talks to most.
// That spares the kernel a route look-up for each datagram, a twentieth of a small round trip.
//
// Connecting the port's own socket would shut out other peers, and a twin on the same address would
// take this peer's packets from it. So this one is bound to loopback's broadcast address: Linux
// then gives its packets the route's source address, and all replies and errors to the port's own.
#pragma once

#include "provider/shim/private_fd.h"
#include "rvt/packet.h"

namespace softrvt::provider {

class Shortcut {
 public:
  static constexpr unsigned kSendsToConnect = 256;  // in a row, to one peer

  // Returns the socket, or -1 if `source` can have none.
  int Open(const rvt::Endpoint& source);

  // The socket, if it is connected along the route of all these packets. Otherwise -1.
  int SocketFor(std::span<const rvt::OutgoingPacket> packets);

 private:
  shim::PrivateFd socket_;
  rvt::Endpoint source_;
  rvt::Endpoint peer_;
  rvt::Endpoint candidate_;
  unsigned sends_to_candidate_ = 0;
};

}  // namespace softrvt::provider
