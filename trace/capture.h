// Packet captures in pcap format. Each packet is framed as RoCEv2 on Ethernet, under the canonical
// IP and UDP headers that its ICRC covers.
#pragma once

#include <set>
#include <vector>

#include "rvt/events.h"
#include "trace/sink.h"

namespace softrvt::trace {

// Subscribe it to Topic::kPackets, of one engine or of several. It records packets as they leave
// an engine, before any fault, and those that arrive from an endpoint that it does not watch.
class Capture final : public rvt::Observer {
 public:
  Capture(Sink& sink, Clock clock);

  void OnPacketSent(const rvt::OutgoingPacket& packet) override;
  void OnPacketReceived(const rvt::IncomingPacket& packet) override;

 private:
  void Record(const rvt::Route& route, rvt::Bytes packet, bool received);

  Sink& sink_;
  Clock clock_;
  std::set<rvt::Endpoint> senders_;
};

// Merges the contents of files that Capture wrote, by time, each up to its last whole record. A
// packet that went from one of them to another appears once.
void MergeCaptures(const std::vector<std::string_view>& captures, Sink& merged);

}  // namespace softrvt::trace
