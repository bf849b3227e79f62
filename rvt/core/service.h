#pragma once

#include <string>

#include "rvt/core/packet_writer.h"

namespace softrvt::rvt {

// Why a packet was dropped, or nothing if the protocol took note of it.
using Reception = std::optional<DropCause>;

// The transport of one QP (RC, UC or UD), from RTR until the QP is reset.
class Service {
 public:
  virtual ~Service() = default;

  virtual Reception Receive(const Packet& packet, const IncomingPacket& raw,
                            bool first_of_batch) = 0;
  // Builds some packets, as far as there is room. False means that there are no more until the QP
  // is woken.
  virtual bool Build(PacketWriter& writer) = 0;

  virtual void OnReadyToSend(QpState before) = 0;  // on each change to RTS
  virtual void OnPosted() {}
  virtual void SayFarewell(PacketWriter&) {}
  // Lets go of every timer, lease and MR reference. It may be called from within the service.
  virtual void Stop() = 0;

  // True if unfinished work of the service itself needs the region.
  virtual bool StillNeeds(MrId) { return false; }
  virtual void QueryPsns(QpAttributes& attributes) const = 0;
  virtual ResponderProgress Progress() { return {}; }
  virtual void GoOnFrom(const ResponderProgress&) {}
  virtual std::string DescribeWait() const { return {}; }
};

}  // namespace softrvt::rvt
