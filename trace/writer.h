// Writes an engine's events as JSON Lines:
//
//   WriteTraceHeader(sink);                  // once
//   Writer writer(sink, clock, "client");    // one for each engine; they may share the sink
//   writer.Watch(engine);
//   net::Injector injector(plan, &writer);
#pragma once

#include <unordered_map>

#include "net/fault/injector.h"
#include "rvt/events.h"
#include "trace/json.h"
#include "trace/sink.h"

namespace softrvt::trace {

struct PacketFields;

void WriteTraceHeader(Sink& sink);

// Merges the contents of files that Writers wrote, by time, each up to its last whole line.
void MergeTraces(const std::vector<std::string_view>& traces, Sink& merged);

enum class Detail : uint8_t {
  kFull,
  // Leaves out what differs between two runs of one program: addresses, wr_ids (often pointers)
  // and first PSNs (often random). For an engine that holds both ends of its connections.
  kRepeatable,
};

class Writer final : public rvt::Observer, public net::FaultListener {
 public:
  Writer(Sink& sink, Clock clock, std::string host, Detail detail = Detail::kFull);

  template <typename Engine>
  void Watch(Engine& engine) {
    using enum rvt::Topic;
    engine.Subscribe(*this, {kPackets, kWork, kQps, kMemory, kRecovery, kProblems});
  }

  void OnFault(const rvt::OutgoingPacket& packet, const net::Fault& fault) override;
  void OnLost(const rvt::OutgoingPacket& packet, std::string_view why) override;
  void OnFailure(const net::Failure& failure, bool ends) override;
  // Something that the driver wants seen in the ladder, such as a broken invariant.
  void Note(std::string_view text);

  void OnPacketSent(const rvt::OutgoingPacket& packet) override;
  void OnPacketReceived(const rvt::IncomingPacket& packet) override;
  void OnPacketDropped(const rvt::IncomingPacket& packet, rvt::DropCause cause) override;
  void OnPosted(const rvt::Posted& posted) override;
  void OnRetired(const rvt::Completion& completion) override;
  void OnDiscarded(rvt::Qpn qpn, rvt::WorkId work) override;
  void OnPolled(const rvt::Completion& completion) override;
  void OnQpCreated(const rvt::QpInit& init) override;
  void OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) override;
  void OnQpDestroyed(rvt::Qpn qpn) override;
  void OnRegistered(rvt::MrId mr, rvt::Key key, const rvt::MrAttributes& attributes) override;
  void OnDeregistered(rvt::MrId mr, rvt::Key key) override;
  void OnKeyInvalidated(rvt::Key key, rvt::Qpn by) override;
  void OnReference(const rvt::ReferenceChange& change) override;
  void OnMark(rvt::Qpn qpn, rvt::Mark mark) override;
  void OnTimerExpired(rvt::Qpn qpn, rvt::TimerKind timer) override;
  void OnProblem(const rvt::Problem& problem) override;

 private:
  struct Region {
    rvt::MrId mr{};
    uint64_t iova = 0;
    uint64_t length = 0;
  };
  struct Connection {
    rvt::Qpn peer{};
    uint32_t first_psn = 0;
  };

  bool full() const { return detail_ == Detail::kFull; }
  JsonObject& Begin(std::string_view event, rvt::Qpn qpn = {}, rvt::WorkId work = {});
  void End();
  JsonObject& BeginOutgoing(std::string_view event, const rvt::OutgoingPacket& packet);
  JsonObject& BeginIncoming(std::string_view event, const rvt::IncomingPacket& packet);
  void AddPacket(const PacketFields& fields, rvt::Qpn sender, bool incoming);
  JsonObject Place(rvt::Key key, uint64_t address, uint64_t length, bool local) const;

  Sink& sink_;
  Clock clock_;
  std::string host_;
  Detail detail_;
  JsonObject line_;
  std::unordered_map<rvt::Key, Region> regions_;
  std::unordered_map<rvt::Qpn, Connection> connections_;
};

}  // namespace softrvt::trace
