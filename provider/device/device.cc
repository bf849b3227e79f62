// A device's parts and ports, and how they serve the engine. pump.cc moves its packets.
#include "provider/device/device.h"

#include <cerrno>

#include "provider/link/socket_address.h"
#include "provider/log.h"

namespace softrvt::provider {
namespace {

// Four full UDP_SEGMENT sends: enough to share a system call, and small enough to stay in the
// cache.
constexpr size_t kBatchBytes = 60 * rvt::kMaxPacketBytes;
constexpr size_t kBatchPackets = 128;

uint32_t MtuOf(const Link& link) {
  constexpr size_t kOverhead = rvt::kMaxPacketBytes - kLargestMtu;
  uint32_t mtu = kLargestMtu;
  while (mtu > 256 && mtu + kOverhead > link.capabilities().max_packet_bytes) mtu /= 2;
  return mtu;
}

// Sizes the engine's windows so that a socket like the link's is never overrun.
rvt::Config FitBudgets(const Link& link, rvt::Config config) {
  // The kernel charges a packet up to 1.85 times what the engine does, and may be a quarter of the
  // buffer behind in giving space back. That leaves 40%, for a peer's window and our own budget.
  const auto share = [&](uint32_t& budget, size_t percent) {
    const size_t fitting = link.capabilities().receive_buffer_bytes * percent / 100;
    budget = std::min<size_t>(budget, std::max(fitting, 2 * rvt::kMaxPacketBytes));
  };
  share(config.send_window_bytes, 16);
  share(config.sink_budget_bytes, 24);
  return config;
}

}  // namespace

Device::Device(const Config& config, Scheduler& scheduler, std::unique_ptr<Link> link,
               rvt::UserMemory& memory)
    : index_(config.index),
      scheduler_(scheduler),
      link_(std::move(link)),
      addressing_(config.address, config.engine.standard_roce),
      port_mtu_(MtuOf(*link_)),
      max_mtu_(link_->capabilities().fragments ? kLargestMtu : port_mtu_),
      memory_(&memory),
      tid_(config.tid),
      engine_(FitBudgets(*link_, config.engine), *this, tid_.extension()),
      batch_(kBatchBytes, kBatchPackets),
      injector_(config.faults, this) {
  engine_.SetTime(scheduler.Now());
  scheduler.Add(*this);
}

int Device::OpenPort(uint16_t port) {
  if (const int error = scheduler_.Serve()) return -error;
  scheduler_.OnDescriptorsChanged();
  return link_->OpenPort(port);
}

void Device::ClosePort(uint16_t port) {
  Flush();
  link_->ClosePort(port);
  scheduler_.OnDescriptorsChanged();
}

int Device::HomePort() {
  if (home_port_ != 0) return home_port_;
  const bool roce = addressing_.standard_roce();
  const int port = roce ? OpenPort(rvt::kRocePort) : OpenQpnBlock();
  if (port > 0) home_port_ = port;
  if (roce && port == -EADDRINUSE) {
    Warn(
        "UDP port 4791 on %s is taken, by another --roce process or by a kernel RoCE device such "
        "as rxe. Give this process an address of its own with --addr, or drop --roce.",
        TextOf(addressing_.own()).c_str());
  }
  return port;
}

int Device::AllocateQpn(rvt::Qpn& qpn) {
  int opened = HomePort();
  if (opened < 0) return -opened;
  if (qpns_.runs_low()) opened = OpenQpnBlock();
  const std::optional<rvt::Qpn> free = qpns_.Allocate();
  if (!free) return -opened;
  qpn = *free;
  return 0;
}

// Returns the block's number, or a negated errno.
int Device::OpenQpnBlock() {
  int block = 0;
  if (addressing_.standard_roce()) {
    while (!qpns_.CanUse(block)) block = static_cast<uint16_t>(Random());
  } else {
    std::vector<uint16_t> unusable;  // held open, so that they are not offered again
    while ((block = OpenPort(0)) >= 0 && !qpns_.CanUse(block)) unusable.push_back(block);
    for (const uint16_t port : unusable) link_->ClosePort(port);
  }
  // The kernel reuses ports, so a process does not start where the port's last owner did.
  if (block > 0) qpns_.AddBlock(block, Random());
  return block;
}

bool Device::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  return memory_->ReadMemory(mr, address, into);
}

size_t Device::ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) {
  return memory_->ReadMemoryWithCrc(mr, address, slots);
}

bool Device::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  return memory_->WriteMemory(mr, address, from);
}

std::optional<uint64_t> Device::UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                           uint64_t swap_or_add, uint64_t compare) {
  return memory_->UpdateWord(mr, address, operation, swap_or_add, compare);
}

void Device::OnCompletionEvent(void* owner) {
  if (owner) static_cast<EventTarget*>(owner)->OnCompletionEvent();
}

void Device::OnAsyncEvent(rvt::AsyncEvent event, void* owner) {
  if (owner) static_cast<EventTarget*>(owner)->OnAsyncEvent(event);
}

void Device::Stop() {
  engine_.SayFarewell();
  for (const auto& component : components_) component->OnExit();
  Flush();
}

}  // namespace softrvt::provider
