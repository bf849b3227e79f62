// Adds one process's share to the counters that sysfs shows for a device.
#pragma once

#include <span>
#include <string>

#include "rvt/events.h"
#include "topology/live.h"

namespace softrvt::provider {

// Subscribe it to Topic::kRecovery and Topic::kErrors. Packets are counted by the batch, which
// costs less than an event for each.
class PortCounters final : public rvt::Observer {
 public:
  // Without the file it counts for nobody.
  explicit PortCounters(const std::string& tallies_file);
  PortCounters(const PortCounters&) = delete;
  ~PortCounters() override;

  void OnSent(std::span<const rvt::OutgoingPacket> packets);
  void OnReceived(std::span<const rvt::IncomingPacket> packets);
  void OnServed(const rvt::Served& so_far);
  void OnDiscarded(size_t packets) { Add(topology::Tally::kDiscarded, packets); }

  uint32_t NextNumber(topology::Listed kind);

 private:
  void OnMark(rvt::Qpn, rvt::Mark mark) override;
  void OnDropError(const rvt::IncomingPacket& packet, rvt::DropCause cause) override;
  void OnCompletionError(const rvt::Completion& completion) override;

  [[gnu::cold]] void OnNak(const rvt::OutgoingPacket& packet);
  void Add(topology::Tally tally, uint64_t count = 1) {
    if (count > 0 && lane_)
      lane_->counts[rvt::Raw(tally)].fetch_add(count, std::memory_order_relaxed);
  }

  rvt::Served served_;
  topology::Tallies* tallies_ = nullptr;
  topology::Tallies::Lane* lane_ = nullptr;
};

}  // namespace softrvt::provider
