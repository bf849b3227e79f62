// Writes the fault logs from what the network does.
#pragma once

#include "sim/model/ledger.h"

namespace softrvt::sim {

class Wiretap final : public net::NetworkListener {
 public:
  explicit Wiretap(Ledger& ledger) : ledger_(ledger) {}

  void OnFault(net::HostIndex from, const rvt::OutgoingPacket& packet,
               const net::Fault& fault) override;
  void OnLost(net::HostIndex from, const rvt::OutgoingPacket& packet, net::Loss loss) override;
  void OnLaunched(net::HostIndex from, const rvt::OutgoingPacket& packet,
                  rvt::Time arrival) override;
  void OnDelivered(net::HostIndex from, const rvt::OutgoingPacket& packet) override;

 private:
  // A packet that is on its way, out of order or spoilt. It can do harm as late as it arrives.
  struct Straggler {
    rvt::PacketTag tag;
    FaultLog* log;
    size_t entry;
    int copies;
    bool corrupt;
  };

  FaultLog& LogOf(const rvt::PacketTag& tag);
  void NoteSent(End& sender, const rvt::PacketTag& tag);
  bool Land(const rvt::PacketTag& tag);  // false if the packet is corrupt
  void NoteAnswer(End& requester, const rvt::OutgoingPacket& packet);

  Ledger& ledger_;
  std::vector<Straggler> stragglers_;
};

}  // namespace softrvt::sim
