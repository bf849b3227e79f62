// The ways in which optional parts, such as the connection manager, join a device.
#pragma once

#include "rvt/packet.h"
#include "rvt/verbs.h"

namespace softrvt::provider {

// Every method is called with the scheduler's lock held. To follow the engine's events, a component
// also subscribes an rvt::Observer. A forked child abandons its parent's components, without
// destroying or calling them, and builds new ones if it uses the device.
class Component {
 public:
  virtual ~Component() = default;

  virtual rvt::Time NextDeadline() const { return rvt::kNever; }
  virtual void RunTimers() {}  // once NextDeadline() has come; engine().now() is the time

  virtual void OnUnreachable(const rvt::Route&, rvt::Bytes /*start*/) {}  // see PacketSink
  // Another process that had a device has ended. Only a job in virtual time knows that.
  virtual void OnProcessGone() {}

  // A QP is about to be connected along `path`. A component that refuses has said why.
  virtual bool AcceptsPeer(rvt::Qpn, const rvt::QpAttributes& /*path*/) { return true; }

  // The process is exiting. Farewell ACKs are already queued, and what this queues is sent too.
  virtual void OnExit() {}
};

}  // namespace softrvt::provider
