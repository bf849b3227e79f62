// What `--stats` reports.
#pragma once

#include "net/fault/injector.h"
#include "rvt/events.h"
#include "trace/json.h"

namespace softrvt::trace {

// Plain data, so that it can live in a mapped file. Whoever drives the engine serialises access.
struct Counters {
  uint64_t packets_sent = 0;  // as they leave the engine, before any fault
  uint64_t bytes_sent = 0;
  uint64_t packets_received = 0;
  uint64_t bytes_received = 0;
  uint64_t retransmits = 0;

  uint64_t packets_dropped_by_fault = 0;
  uint64_t packets_duplicated_by_fault = 0;
  uint64_t packets_delayed_by_fault = 0;  // also to reorder them
  uint64_t packets_corrupted_by_fault = 0;

  std::array<uint64_t, rvt::kPacketKinds> sent_by_kind{};
  std::array<uint64_t, rvt::kDropCauses> drops_by_cause{};
  std::array<uint64_t, rvt::kMarks> marks{};
  std::array<uint64_t, net::Failure::kKinds> failures{};

  uint64_t operator[](rvt::PacketKind kind) const { return sent_by_kind[Raw(kind)]; }
  uint64_t operator[](rvt::DropCause cause) const { return drops_by_cause[Raw(cause)]; }
  uint64_t operator[](rvt::Mark mark) const { return marks[Raw(mark)]; }
};

// Adds every counter to `json`, under the keys that docs/tracing.md lists.
void AddCounters(const Counters& counters, JsonObject& json);

// Adds one process's line to a --stats file. Returns what went wrong, or "".
std::string AppendStatsLine(const std::string& path, uint64_t pid, std::string_view program,
                            const Counters& counters);

// Subscribe it to Topic::kPackets and Topic::kRecovery. It may serve several engines.
class Counter final : public rvt::Observer, public net::FaultListener {
 public:
  explicit Counter(Counters& counters) : counters_(counters) {}

  void OnPacketSent(const rvt::OutgoingPacket& packet) override;
  void OnPacketReceived(const rvt::IncomingPacket& packet) override;
  void OnPacketDropped(const rvt::IncomingPacket& packet, rvt::DropCause cause) override;
  void OnMark(rvt::Qpn qpn, rvt::Mark mark) override;
  void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;
  void OnLost(const rvt::OutgoingPacket&, std::string_view) override;
  void OnFailure(const net::Failure& failure, bool ends) override;

 private:
  Counters& counters_;
};

}  // namespace softrvt::trace
