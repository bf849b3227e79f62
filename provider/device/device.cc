// A device's parts, and how they serve the engine. pump.cc and port.cc have the rest.
#include "provider/device/device.h"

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
      first_address_(config.addressing.own),
      board_file_(config.board_file),
      scheduler_(scheduler),
      link_(std::move(link)),
      addressing_(config.addressing),
      port_mtu_(MtuOf(*link_)),
      max_mtu_(link_->capabilities().fragments ? kLargestMtu : port_mtu_),
      memory_(&memory),
      counters_(config.tallies_file),
      multicast_(*this, config.board_file),
      tid_(config.tid),
      engine_(FitBudgets(*link_, config.engine), *this, tid_.extension()),
      batch_(kBatchBytes, kBatchPackets),
      injector_(config.faults, this) {
  engine_.SetTime(scheduler.Now());
  engine_.Subscribe(counters_, {rvt::Topic::kRecovery, rvt::Topic::kErrors});
  scheduler.Add(*this);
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

void Device::Record(const net::Failure& failure, bool ends) {
  if (fault_listener_) fault_listener_->OnFailure(failure, ends);
}

void Device::Stop() {
  if (detour_) detour_->CatchUp();
  engine_.SayFarewell();
  for (const auto& component : components_) component->OnExit();
  Flush();
}

}  // namespace softrvt::provider
