// What stands between a device and the cluster, and knows of its failures.
#pragma once

#include "net/fault/rule.h"
#include "rvt/packet.h"

namespace softrvt::provider {

class Device;

class Gate {
 public:
  // Until it is, the three questions below are not asked.
  bool is_active() const { return is_active_; }

  // Asked once of each packet. Null if it may leave; otherwise a word such as "port-down".
  virtual const char* WhyLost(Device& device, const rvt::OutgoingPacket& packet) = 0;
  virtual bool Admits(Device& device, const rvt::Endpoint& source) = 0;
  // Whether nothing, not even a report of a closed port, could have come back from there.
  virtual bool IsSilent(Device& device, const rvt::Endpoint& destination) = 0;

  virtual void OnRuleFired(const net::Rule& rule) = 0;  // for the first time on some device

 protected:
  ~Gate() = default;

  bool is_active_ = false;
};

}  // namespace softrvt::provider
