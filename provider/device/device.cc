// The device's parts, and how they serve the engine. progress.cc drives it.
#include "provider/device/device.h"

#include <cerrno>

#include "provider/device/piggyback.h"
#include "provider/link/socket_address.h"
#include "provider/log.h"

namespace softrvt::provider {
namespace {

// Four full UDP_SEGMENT sends, and a short packet that rides along: enough to share a system call,
// and small enough to stay in the cache.
constexpr size_t kBatchBytes = 60 * rvt::kMaxPacketBytes + 256;
constexpr size_t kBatchPackets = 128;

uint32_t MtuOf(const Link& link) {
  constexpr size_t kOverhead = rvt::kMaxPacketBytes - kLargestMtu;
  uint32_t mtu = kLargestMtu;
  while (mtu > 256 && mtu + kOverhead > link.max_packet_bytes()) mtu /= 2;
  return mtu;
}

}  // namespace

void FitBudgets(const Link& link, rvt::Config& config) {
  // The kernel charges a packet up to 1.85 times what the engine does, and may be a quarter of the
  // buffer behind in giving space back. That leaves 40%, for a peer's window and our own budget.
  const auto share = [&](uint32_t& budget, size_t percent) {
    const size_t fitting = link.receive_buffer_bytes() * percent / 100;
    budget = std::min<size_t>(budget, std::max(fitting, 2 * rvt::kMaxPacketBytes));
  };
  share(config.send_window_bytes, 16);
  share(config.sink_budget_bytes, 24);
}

Device::Device(std::unique_ptr<Link> link, const rvt::IpAddress& address, const rvt::Config& config,
               const tid::Config& tid_config)
    : link_(std::move(link)),
      addressing_(address, config.standard_roce),
      port_mtu_(MtuOf(*link_)),
      tid_(tid_config),
      engine_(config, *this, tid_.extension()),
      batch_(kBatchBytes, kBatchPackets),
      qpns_(*link_, config.standard_roce) {
  engine_.SetTime(link_->Now());
}

int Device::OpenPort(uint16_t port) {
  if (const int error = StartThread()) return -error;
  if (!addressing_.standard_roce() || port != rvt::kRocePort) return link_->OpenPort(port);

  const int opened = roce_port_open_ ? port : link_->OpenPort(port);
  roce_port_open_ = opened > 0;
  if (opened == -EADDRINUSE) {
    Warn(
        "UDP port 4791 on %s is taken, by another --roce process or by a kernel RoCE device such "
        "as rxe. Give this process an address of its own with --addr, or drop --roce.",
        TextOf(addressing_.own()).c_str());
  }
  return opened;
}

void Device::ClosePort(uint16_t port) {
  if (addressing_.standard_roce() && port == rvt::kRocePort) return;
  Transmit();
  link_->ClosePort(port);
}

int Device::AllocateQpn(rvt::Qpn& qpn) {
  const int error =
      addressing_.standard_roce() ? -std::min(OpenPort(rvt::kRocePort), 0) : StartThread();
  if (error) return error;
  if (const int refusal = qpns_.Allocate(qpn)) return refusal;
  if (!std::exchange(has_favourite_, true)) {
    link_->Favour(addressing_.PortOf(qpn));
    thread_.Wake();  // it has one more descriptor to watch
  }
  return 0;
}

bool Device::ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  return door_->ReadMemory(mr, address, into);
}

size_t Device::ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) {
  return door_->ReadMemoryWithCrc(mr, address, slots);
}

bool Device::WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  return door_->WriteMemory(mr, address, from);
}

std::optional<uint64_t> Device::UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                           uint64_t swap_or_add, uint64_t compare) {
  return door_->UpdateWord(mr, address, operation, swap_or_add, compare);
}

void Device::OnCompletionEvent(void* owner) {
  if (owner) static_cast<EventTarget*>(owner)->OnCompletionEvent();
}

void Device::OnAsyncEvent(rvt::AsyncEvent event, void* owner) {
  if (owner) static_cast<EventTarget*>(owner)->OnAsyncEvent(event);
}

void Device::OnPackets(std::span<const rvt::IncomingPacket> packets) {
  if (packets.empty()) return;
  stream_watch_.OnPackets(engine_.now(), packets.size(), packets.front().bytes.size());
  if (EndsWithRidingAck(packets)) {
    engine_.Receive(packets.last(1));
    packets = packets.first(packets.size() - 1);
  }
  engine_.Receive(packets);
}

void Device::OnUnreachable(const rvt::Route& route, rvt::Bytes start) {
  for (const auto& component : components_) component->OnUnreachable(route, start);
}

void Device::Stop() {
  if (std::exchange(stopped_, true)) return;
  engine_.SetTime(link_->Now());
  engine_.SayFarewell();
  for (const auto& component : components_) component->OnExit();
  Transmit();
  link_->Drain();
  for (const auto& component : components_) component->OnStopped();
}

}  // namespace softrvt::provider
