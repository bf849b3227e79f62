// The ways in which optional parts, such as the connection manager, join a runtime.
#pragma once

#include "rvt/packet.h"
#include "rvt/verbs.h"
#include "rvt/wire/crc32.h"

namespace softrvt::provider {

// Every method is called with the runtime's lock held. To follow the engine's events, a component
// also subscribes an rvt::Observer. A forked child abandons its parent's components, without
// destroying or calling them, and builds new ones if it uses the device.
class Component {
 public:
  virtual ~Component() = default;

  virtual rvt::Time NextDeadline() const { return rvt::kNever; }
  virtual void RunTimers() {}  // once NextDeadline() has come; engine().now() is the time

  virtual void OnUnreachable(const rvt::Route&, rvt::Bytes /*start*/) {}  // see PacketSink
  virtual void OnReadable() {}                                            // see Runtime::Watch

  // A QP is about to be connected along `path`. A component that refuses has said why.
  virtual bool AcceptsPeer(rvt::Qpn, const rvt::QpAttributes& /*path*/) { return true; }

  // The process is exiting. Farewell ACKs are already queued, and what this queues is sent too.
  virtual void OnExit() {}
  // The last packet has left: the time to flush files.
  virtual void OnStopped() {}
};

// The one door to the user's memory, as rvt::Host describes it. Doors can be stacked.
class MemoryDoor {
 public:
  virtual ~MemoryDoor() = default;
  virtual bool Read(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) = 0;
  virtual size_t ReadWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) = 0;
  virtual bool Write(rvt::MrId mr, uint64_t address, rvt::Bytes from) = 0;
  virtual std::optional<uint64_t> Update(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                         uint64_t swap_or_add, uint64_t compare) = 0;
};

}  // namespace softrvt::provider
