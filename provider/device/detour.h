// Takes the packets of QPs that several processes serve, of which only one has the port.
#pragma once

#include "rvt/packet.h"

namespace softrvt::provider {

class Detour {
 public:
  // True if the packet has been taken, and is not for the engine now.
  virtual bool TakeIncoming(const rvt::IncomingPacket& packet) = 0;
  // This one is to leave from another process's port.
  virtual void TakeOutgoing(const rvt::OutgoingPacket& packet) = 0;
  // Takes in what the other processes have done so far, which a farewell must acknowledge.
  virtual void CatchUp() = 0;

 protected:
  ~Detour() = default;
};

}  // namespace softrvt::provider
