#include "trace/counters.h"

#include <numeric>

#include "trace/sink.h"

namespace softrvt::trace {
namespace {

constexpr int kStatsVersion = 1;

template <typename Enum>
JsonObject ByName(std::span<const uint64_t> counts) {
  JsonObject json;
  for (size_t i = 0; i < counts.size(); ++i) json.Number(Name(static_cast<Enum>(i)), counts[i]);
  return json;
}

}  // namespace

void AddCounters(const Counters& counters, JsonObject& json) {
  using enum rvt::Mark;
  const auto& drops = counters.drops_by_cause;
  json.Number("packets_sent", counters.packets_sent)
      .Number("bytes_sent", counters.bytes_sent)
      .Number("packets_received", counters.packets_received)
      .Number("bytes_received", counters.bytes_received)
      .Number("retransmits", counters.retransmits)
      .Number("packets_dropped_by_fault", counters.packets_dropped_by_fault)
      .Number("packets_duplicated_by_fault", counters.packets_duplicated_by_fault)
      .Number("packets_delayed_by_fault", counters.packets_delayed_by_fault)
      .Number("packets_corrupted_by_fault", counters.packets_corrupted_by_fault)
      .Number("packets_dropped_on_receipt",
              std::accumulate(drops.begin(), drops.end(), uint64_t{0}))
      .Number("tid_writes", counters[kTidWrite])
      .Number("tid_write_segments", counters[kTidWriteSegment])
      .Number("tid_reads", counters[kTidRead])
      .Number("tid_read_segments", counters[kTidReadSegment])
      .Number("tid_resyncs", counters[kTidResync])
      .Object("sent", ByName<rvt::PacketKind>(counters.sent_by_kind))
      .Object("drops", ByName<rvt::DropCause>(drops))
      .Object("marks", ByName<rvt::Mark>(counters.marks))
      .Object("failures", ByName<net::Failure::Kind>(counters.failures));
}

std::string AppendStatsLine(const std::string& path, uint64_t pid, std::string_view program,
                            const Counters& counters) {
  JsonObject json;
  json.Number("version", kStatsVersion).Number("pid", pid).Text("program", program);
  AddCounters(counters, json);
  // A line is one write, so that runs which share the file do not mix theirs.
  FileSink sink(path, FileSink::Mode::kAppend);
  sink.Append(json.ToString(), "\n");
  sink.Close();
  return sink.error();
}

void Counter::OnPacketSent(const rvt::OutgoingPacket& packet) {
  ++counters_.packets_sent;
  counters_.bytes_sent += packet.bytes.size();
  counters_.retransmits += packet.tag.retransmission && !packet.tag.farewell;
  ++counters_.sent_by_kind[Raw(packet.tag.kind)];
}

void Counter::OnPacketReceived(const rvt::IncomingPacket& packet) {
  ++counters_.packets_received;
  counters_.bytes_received += packet.bytes.size();
}

void Counter::OnPacketDropped(const rvt::IncomingPacket&, rvt::DropCause cause) {
  ++counters_.drops_by_cause[Raw(cause)];
}

void Counter::OnMark(rvt::Qpn, rvt::Mark mark) { ++counters_.marks[Raw(mark)]; }

void Counter::OnFault(const rvt::OutgoingPacket&, const net::Fault& fault) {
  using enum net::Action;
  const net::Action action = fault.action;
  counters_.packets_dropped_by_fault += action == kDrop;
  counters_.packets_duplicated_by_fault += action == kDuplicate;
  counters_.packets_corrupted_by_fault += action == kCorrupt;
  counters_.packets_delayed_by_fault +=
      action == kHold || action == kReorder || action == kHoldUntilTimeout;
}

void Counter::OnLost(const rvt::OutgoingPacket&, std::string_view) {
  ++counters_.packets_dropped_by_fault;
}

void Counter::OnFailure(const net::Failure& failure, bool ends) {
  counters_.failures[rvt::Raw(failure.kind)] += !ends;
}

}  // namespace softrvt::trace
