// The one interface through which a protocol such as TID RDMA plugs into an RC connection, as hfi1
// does into rdmavt. In the other direction it uses the public methods of Requester and Responder.
#pragma once

#include "rvt/engine.h"
#include "rvt/rc/ack_queue.h"
#include "rvt/rc/request.h"

namespace softrvt::rvt {

class Connection;

class QpExtension {
 public:
  virtual ~QpExtension() = default;

  // The connection. Urgent packets go before all others, and bulk data after them.
  virtual bool ShowsOpfnBit() const = 0;
  virtual void OnOpfnBit() = 0;
  virtual Reception Receive(const Packet& vendor_packet) = 0;
  virtual bool BuildUrgent(PacketWriter& writer) = 0;
  virtual bool BuildBulk(PacketWriter& writer) = 0;
  virtual void OnNothingToSend() = 0;
  virtual void OnReadyToSend() = 0;
  virtual void SayFarewell(PacketWriter& writer) = 0;
  virtual void Stop() = 0;  // before any MR reference is dropped (TID-89)
  virtual std::string DescribeWait() const = 0;

  // The requester
  virtual bool HaltsRequests() const = 0;
  virtual bool WantsToNegotiate() = 0;  // if so, a kNegotiation request is started
  // May turn the plan into one of its own. On Wait::kNone the WQE starts.
  virtual Wait Consider(const Wqe& wqe, Plan& plan) = 0;
  virtual bool AdmitRead(const Request& request) = 0;  // false while it lacks resources
  virtual void BuildRequest(PacketWriter& writer, const Request& request, Psn psn, bool again) = 0;
  virtual void OnNegotiationAnswer(uint64_t word) = 0;
  virtual void OnAccessNak(Psn psn) = 0;  // before the oldest WQE is failed for it
  virtual bool WatchesPeer() const = 0;   // its own timer runs, so the ACK timer spends no retry

  // The responder
  virtual std::optional<uint64_t> Negotiate(const Header& atomic) = 0;  // if the atomic is its own
  // Clears the entry's `due` when it has no more to send. False if it built nothing.
  virtual bool BuildResponse(PacketWriter& writer, AckQueue::Index entry) = 0;
};

class Extension {
 public:
  virtual ~Extension() = default;

  virtual std::unique_ptr<QpExtension> Attach(Connection& connection) = 0;
  virtual std::optional<Qpn> DestinationOf(const Packet& vendor_packet) const = 0;
  virtual void AddUsage(Usage& usage) const = 0;
};

}  // namespace softrvt::rvt
