// One RDMA device as one process sees it: an engine, the link that carries its packets, the faults
// on the way, and a pump that moves a bounded amount at a time.
//
//   Device::Lock lock(device);
//   device.engine().PostSend(qp, request);
//   device.Send();  // or else the scheduler will
#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "net/fault/injector.h"
#include "provider/device/addressing.h"
#include "provider/device/component.h"
#include "provider/device/detour.h"
#include "provider/device/gate.h"
#include "provider/device/multicast.h"
#include "provider/device/port_counters.h"
#include "provider/device/qpn_allocator.h"
#include "provider/link/link.h"
#include "provider/schedule/scheduler.h"
#include "rvt/engine.h"
#include "tid/context.h"
#include "topology/cluster.h"

namespace softrvt::provider {

inline constexpr uint32_t kLargestMtu = 4096;

// The `owner` of each of the engine's CQs, QPs and SRQs is one of these.
class EventTarget {
 public:
  virtual void OnCompletionEvent() {}
  virtual void OnAsyncEvent(rvt::AsyncEvent event) = 0;

 protected:
  ~EventTarget() = default;
};

enum class PortEvent { kDown, kUp, kGidChanged, kRemoved };

class PortObserver {
 public:
  virtual void OnPortEvent(PortEvent event) = 0;

 protected:
  ~PortObserver() = default;
};

// Between two GIDs. It dies when the device's own changes.
struct Path {
  rvt::IpAddress source;
  rvt::IpAddress gid;
};

class Device final : public Task, private rvt::Host, private PacketSink, net::FaultListener {
 public:
  struct Config {
    size_t index = 0;  // the N of softrvtN
    Addressing::Config addressing;
    rvt::Config engine;  // its windows shrink to fit the link
    tid::Config tid;
    net::FaultPlan faults;
    std::string board_file;    // see NoticeBoard
    std::string tallies_file;  // see PortCounters
  };

  // Joins `scheduler`'s tasks, for good.
  Device(const Config& config, Scheduler& scheduler, std::unique_ptr<Link> link,
         rvt::UserMemory& memory);

  // Needed for every method but those in the next block. It locks all the process's devices.
  struct Lock : Scheduler::Lock {
    explicit Lock(Device& device) : Scheduler::Lock(device.scheduler_) {}
  };

  size_t index() const { return index_; }
  // Processes that agree in these two have the same device, whatever has become of its GID.
  const rvt::IpAddress& first_address() const { return first_address_; }
  const std::string& board_file() const { return board_file_; }
  Scheduler& scheduler() { return scheduler_; }
  bool inherited() const { return scheduler_.inherited(); }
  bool removed() const { return removed_; }
  uint32_t port_mtu() const { return port_mtu_; }  // payload bytes, 256..4096
  uint32_t max_mtu() const { return max_mtu_; }
  // Polls a CQ for the program. If it is empty, the caller's thread pumps the devices.
  size_t Poll(rvt::Cq& cq, std::span<rvt::Completion> completions);

  rvt::Engine& engine() { return engine_; }
  Link& link() { return *link_; }
  Multicast& multicast() { return multicast_; }
  PortCounters& counters() { return counters_; }
  const Addressing& addressing() const { return addressing_; }

  // Hands the link a bounded number of packets, and leaves the rest to the scheduler. True if
  // there were any.
  bool Send();
  // Send, after `count` requests were posted, unless the scheduler expects more at once.
  void SendPosted(size_t count);
  // Hands the engine packets that the port has taken in.
  void Deliver(std::span<const rvt::IncomingPacket> packets);
  bool Pump() override;
  rvt::Time NextDeadline() const override;
  // Says farewell to the peers, for a process that is about to exit.
  void Stop();

  // port.cc
  // Opens a port on the link, as Link::OpenPort does, and sees that it is served from now on.
  int OpenPort(uint16_t port);
  void ClosePort(uint16_t port);
  // The port of the first QPs, which the connection manager shares; or a negated errno.
  int HomePort();
  int AllocateQpn(rvt::Qpn& qpn);  // returns 0 or an errno
  void FreeQpn(rvt::Qpn qpn) { qpns_.Free(qpn); }

  Path PathTo(const rvt::IpAddress& gid);
  rvt::Route RouteOf(const Path& path, rvt::Qpn local, rvt::Qpn remote);
  // The address at which the port behind a GID is really open.
  rvt::IpAddress CarrierOf(const rvt::Endpoint& named);

  const topology::DeviceState& state() const { return state_; }
  void Enter(const topology::DeviceState& state);  // and tells the observers
  void MoveTo(const rvt::IpAddress& address, std::unique_ptr<Link> link);  // with the same ports
  void AddObserver(PortObserver& observer) { observers_.push_back(&observer); }
  void RemoveObserver(PortObserver& observer);

  void OnProcessGone() {
    for (const auto& component : components_) component->OnProcessGone();
  }
  bool AcceptsPeer(rvt::Qpn qpn, const rvt::QpAttributes& path) const {
    return std::ranges::all_of(components_,
                               [&](const auto& each) { return each->AcceptsPeer(qpn, path); });
  }

  template <typename Part>
  Part& Attach(std::unique_ptr<Part> component) {
    Part& attached = *component;
    components_.push_back(std::move(component));
    return attached;
  }

  void SetGate(Gate& gate) { gate_ = &gate; }
  void SetDetour(Detour& detour) { detour_ = &detour; }
  void AddRule(const net::Rule& rule) { injector_.AddRule(rule); }
  void Record(const net::Failure& failure, bool ends);
  void SetFaultListener(net::FaultListener* listener) { fault_listener_ = listener; }
  // Puts `front` before the user's memory, and returns what it must pass calls on to.
  rvt::UserMemory& WrapMemory(rvt::UserMemory& front) { return *std::exchange(memory_, &front); }

 private:
  void Pin(rvt::MrId mr, uint64_t address, uint64_t length) override {
    memory_->Pin(mr, address, length);
  }
  void Unpin(rvt::MrId mr) override { memory_->Unpin(mr); }
  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  size_t ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
  void OnCompletionEvent(void* owner) override;
  void OnAsyncEvent(rvt::AsyncEvent event, void* owner) override;
  uint64_t Random() override { return scheduler_.Random(); }
  std::span<const rvt::Qpn> MembersOf(const rvt::IpAddress& group) override {
    return multicast_.MembersOf(group);
  }

  // pump.cc
  void SetTime(rvt::Time now) override { engine_.SetTime(now); }
  void PrepareToWait() override { link_->PrepareToWait(); }
  int descriptor() const override { return link_->descriptor(); }
  void OnPackets(std::span<const rvt::IncomingPacket> packets) override;
  void OnUnreachable(const rvt::Route& route, rvt::Bytes start) override;
  void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;
  bool ReceiveAndRunTimers();
  rvt::Time NextTimer() const;
  void Launch(std::span<rvt::OutgoingPacket> packets);
  void Transmit(std::span<const rvt::OutgoingPacket> packets);
  void TransmitFromOwnPorts(std::span<const rvt::OutgoingPacket> packets);
  void Replicate(std::span<const rvt::OutgoingPacket> to_one_group);
  bool is_gated() const { return gate_ && gate_->is_active(); }
  void Flush();
  bool HoldsLoneAck();

  int OpenQpnBlock();

  const size_t index_;
  const rvt::IpAddress first_address_;
  const std::string board_file_;
  Scheduler& scheduler_;
  std::unique_ptr<Link> link_;
  Addressing addressing_;
  const uint32_t port_mtu_;
  const uint32_t max_mtu_;
  rvt::UserMemory* memory_;
  std::vector<std::unique_ptr<Component>> components_;
  PortCounters counters_;
  Multicast multicast_;
  tid::Context tid_;
  rvt::Engine engine_;
  rvt::PacketBatch batch_;  // built, and not yet sent
  net::Injector injector_;
  net::FaultListener* fault_listener_ = nullptr;
  std::set<int> fired_rules_;
  Gate* gate_ = nullptr;
  Detour* detour_ = nullptr;

  QpnAllocator qpns_;
  std::set<uint16_t> ports_;
  uint16_t home_port_ = 0;
  std::map<rvt::Endpoint, rvt::IpAddress> carriers_;
  topology::DeviceState state_;
  std::atomic<bool> removed_ = false;
  std::vector<PortObserver*> observers_;
};

}  // namespace softrvt::provider
