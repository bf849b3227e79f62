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

// A link has one address and any number of ports. It is called with the process's lock held.
class Link {
 public:
  virtual ~Link() = default;

  // Opens `port`, or any free one for 0. Returns the port, or a negated errno such as -EADDRINUSE.
  virtual int OpenPort(uint16_t port) = 0;
  virtual void ClosePort(uint16_t port) = 0;

  // Each packet leaves from the port of its route's source. One that cannot be sent is lost.
  virtual void Send(std::span<const rvt::OutgoingPacket> packets) = 0;
  // Waits a bounded time for packets that Send has only queued, before the process ends.
  virtual void Drain() {}
  // Hands over a bounded amount of what has arrived, without waiting. False if there was nothing.
  // The sink may call any other method.
  virtual bool Receive(PacketSink& sink) = 0;

  // Polls readable while Receive has something to do. It is -1 on a link that keeps virtual time,
  // for which no progress thread is started.
  virtual int descriptor() const = 0;
  // Names a port that will never close, and may be busy. The first one may get a descriptor of its
  // own, which whoever waits must then watch as well.
  virtual void Favour(uint16_t /*port*/) {}
  virtual int favourite_descriptor() const { return -1; }

  // The longest packet, from the BTH to the ICRC, that is carried whole.
  virtual size_t max_packet_bytes() const = 0;
  // Whether a longer one still arrives, in fragments.
  virtual bool fragments() const { return false; }
  // Whether packets of one route and size, and a shorter one after them, arrive together.
  virtual bool joins_runs() const { return false; }
  // What one port can hold unread, as the kernel counts it.
  virtual size_t receive_buffer_bytes() const = 0;

  // CLOCK_MONOTONIC and the kernel's randomness, unless the link is virtual.
  virtual rvt::Time Now();
  virtual uint64_t Random();
  // The program found a CQ empty and nothing is left to do before `deadline`, which may be kNever.
  // A virtual link moves its clock.
  virtual void OnIdle(rvt::Time /*deadline*/) {}
};

}  // namespace softrvt::provider
