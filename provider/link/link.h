// What carries the engine's packets. A link never looks inside one.
#pragma once

#include "rvt/packet.h"

namespace softrvt::provider {

class PacketSink {
 public:
  virtual ~PacketSink() = default;
  virtual void OnPackets(std::span<const rvt::IncomingPacket> packets) = 0;
  // Nothing listens at the destination of a packet that was sent along `route`. `start` is as much
  // of the packet as the report quoted, which may be nothing.
  virtual void OnUnreachable(const rvt::Route& route, rvt::Bytes start) = 0;
};

struct LinkCapabilities {
  size_t max_packet_bytes = 0;      // the longest, from the BTH to the ICRC, that is carried whole
  bool fragments = false;           // whether a longer one still arrives
  size_t receive_buffer_bytes = 0;  // what one port can hold unread, as the kernel counts it
};

// A link has one address and any number of ports. It is called with the scheduler's lock held.
class Link {
 public:
  virtual ~Link() = default;

  // Opens `port`, or any free one for 0. Returns the port, or a negated errno such as -EADDRINUSE.
  virtual int OpenPort(uint16_t port) = 0;
  virtual void ClosePort(uint16_t port) = 0;

  // Whether some link of this kind, in any process, has that port open. False if it cannot tell.
  virtual bool IsOpen(const rvt::Endpoint&) const { return false; }

  // Each packet leaves from the port of its route's source. One that cannot be sent is lost.
  virtual void Send(std::span<const rvt::OutgoingPacket> packets) = 0;
  // Waits a bounded time for packets that Send has only queued, before the process ends.
  virtual void Drain() {}
  // Hands over a bounded amount of what has arrived, without waiting. False if there was nothing.
  // The sink may call any other method.
  virtual bool Receive(PacketSink& sink) = 0;

  // Comes before each wait on the descriptor, so that peers need not signal a process that polls.
  virtual void PrepareToWait() {}
  // Polls readable while Receive has something to do, or is -1. It may change with the open ports.
  virtual int descriptor() const = 0;
  virtual LinkCapabilities capabilities() const = 0;
};

}  // namespace softrvt::provider
