#pragma once

#include <map>

#include "rvt/base/table.h"
#include "rvt/core/budget.h"
#include "rvt/core/qp.h"
#include "rvt/engine.h"

namespace softrvt::rvt {

// Owns an engine's objects, steers packets to their QPs, and gives each QP its turn to send.
class Device final : public QpHome {
 public:
  Device(const Config& config, Host& host, Extension* extension);

  void Receive(const IncomingPacket& packet, bool first_of_batch);
  void Transmit(PacketBatch& batch);
  void SendManagementDatagram(const Route& route, Bytes mad, bool farewell);
  void FailOverrunQps() {
    if (!overrun_qps.empty()) FailOverrunQpsNow();
  }

  Qp* FindQp(Qpn qpn);
  std::vector<Qp*> QpsInCreationOrder() const;
  std::vector<Qp*> UsersOf(const Region& region);  // in creation order too
  Usage usage() const;

  // Members are destroyed from the bottom up, and each depends only on those above it.
  Environment env;
  Memory memory;
  ManagementAgent* management_agent = nullptr;
  uint32_t queues_created = 0;  // CQs and SRQs share one series of IDs
  uint32_t qps_created = 0;
  std::map<uint32_t, std::unique_ptr<Cq>> cqs;
  std::map<uint32_t, std::unique_ptr<Srq>> srqs;
  Table<Srqn, Srq*> xrc_srqs;

 private:
  std::unique_ptr<Service> NewService(Qp& qp) override;
  Srq* FindSrq(Xrcd xrcd, Srqn number) override;
  Reception Steer(const IncomingPacket& raw, bool first_of_batch);
  [[gnu::cold]] Reception SteerToGroup(const Packet& packet, const IncomingPacket& raw);
  bool IsIntact(const IncomingPacket& raw) const;
  bool IsFromPeer(const Qp& qp, const Endpoint& source) const;
  [[gnu::cold]] void FailOverrunQpsNow();

  Extension* const extension_;
  uint64_t management_datagrams_ = 0;
  Budget sink_budget_;
  PerPeer<Window> windows_;
  PerPeer<Window> inbound_windows_;

 public:
  Table<Qpn, std::unique_ptr<Qp>> qps;
};

}  // namespace softrvt::rvt
