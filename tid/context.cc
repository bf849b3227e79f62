#include "tid/context.h"

#include <bit>

#include "tid/opfn.h"
#include "tid/read_sink.h"
#include "tid/read_source.h"
#include "tid/write_sink.h"
#include "tid/write_source.h"

namespace softrvt::tid {
namespace {

using Kind = rvt::Request::Kind;
using rvt::Wait;

// Joins OPFN and the four roles of TID RDMA to one RC connection.
class TidQp final : public rvt::QpExtension {
 public:
  TidQp(rvt::Connection& connection, Resources& resources) : peer_(connection, resources) {}

  bool ShowsOpfnBit() const override { return peer_.LocalParameters().has_value(); }
  void OnOpfnBit() override { opfn_.OnBit(); }
  void OnReadyToSend() override { opfn_.OnReadyToSend(); }

  rvt::Reception Receive(const rvt::Packet& vendor_packet) override {
    const std::optional<Packet> parsed = ParsePacket(vendor_packet);
    SOFTRVT_INVARIANT(parsed.has_value());
    const Packet& packet = *parsed;
    const Header& header = packet.header;
    if (header.version != 1 || header.jkey != kJkey) return rvt::DropCause::kStaleTid;
    if (!opfn_.knows_peer()) {
      if (opfn_.in_flight()) OnLostAnswer(header);
      return rvt::DropCause::kStaleTid;
    }
    switch (header.opcode) {
      case Opcode::kWriteData:
      case Opcode::kWriteDataLast:
        return write_sink_.OnData(packet);
      case Opcode::kReadResponse:
        return read_sink_.OnResponse(packet);
      case Opcode::kWriteRequest:
        write_sink_.OnRequest(header);
        break;
      case Opcode::kResync:
        write_sink_.OnResync(header);
        break;
      case Opcode::kWriteResponse:
        write_source_.OnResponse(packet);
        break;
      case Opcode::kAck:
        write_source_.OnAck(header);
        break;
      case Opcode::kReadRequest:
        read_source_.OnRequest(packet);
        break;
    }
    return std::nullopt;
  }

  bool BuildUrgent(rvt::PacketWriter& writer) override {
    write_sink_.ClaimResources();
    return write_sink_.BuildAck(writer);
  }
  bool BuildBulk(rvt::PacketWriter& writer) override { return write_source_.BuildData(writer); }
  void SayFarewell(rvt::PacketWriter& writer) override { write_sink_.SayFarewell(writer); }

  void OnNothingToSend() override {
    write_source_.OnNothingToSend();
    write_sink_.OnNothingToSend();
    read_sink_.OnNothingToSend();
  }

  void Stop() override {
    write_sink_.Stop();
    write_source_.Stop();
    read_sink_.Stop();
  }

  std::string DescribeWait() const override {
    const std::string out = write_source_.DescribeWait(), in = write_sink_.DescribeWait();
    return out.empty() || in.empty() ? out + in : out + "; " + in;
  }

  bool HaltsRequests() const override { return write_source_.resyncing(); }
  void OnAccessNak(rvt::Psn psn) override { write_source_.AcknowledgeBefore(psn); }  // TID-103
  bool WatchesPeer() const override { return write_source_.has_segments(); }

  bool WantsToNegotiate() override {
    if (!opfn_.wanted() || opfn_.in_flight() || write_source_.outstanding() > 0)
      return false;  // TID-79
    opfn_.OnStarted();
    return true;
  }
  void OnNegotiationAnswer(uint64_t word) override { opfn_.OnAnswer(word); }
  std::optional<uint64_t> Negotiate(const rvt::Header& atomic) override {
    return opfn_.Answer(atomic);
  }

  // TID-12 to TID-16, TID-34, TID-78 to TID-80
  Wait Consider(const rvt::Wqe& wqe, rvt::Plan& plan) override {
    const rvt::Operation operation = wqe.operation();
    const bool large = opfn_.enabled() && wqe.length >= peer_.config().min_transfer_bytes;
    if (large && operation == rvt::Operation::kWrite && !wqe.request.inline_data &&
        peer_.IsWholePages(wqe.request.remote_address | wqe.length)) {
      // A negotiation takes one of their slots in the peer's ack queue, and may not be starved.
      if (write_source_.outstanding() + opfn_.in_flight() >= WriteSource::kMaxOutstanding)
        return Wait::kInterlock;
      if (opfn_.wanted() && !opfn_.in_flight()) return Wait::kInterlock;
      return write_source_.Convert(plan);
    }
    const bool exempt = operation == rvt::Operation::kWriteWithImmediate &&
                        peer_.qp.env.Planted(rvt::Mutant::kMissingInterlock);
    if (write_source_.outstanding() > 0 && !exempt) return Wait::kInterlock;
    if (large && operation == rvt::Operation::kRead && peer_.IsWholePages(wqe.sge_bits)) {
      const rvt::Request* previous = peer_.connection.requester.newest();
      if (previous != nullptr && previous->kind == Kind::kRead) return Wait::kInterlock;
      plan.kind = Kind::kExtensionRead;
      plan.bytes_per_request = std::min(peer_.remote_segment_bytes(), peer_.local_segment_bytes());
      plan.grain = peer_.config().page_bytes;
      peer_.qp.Note(rvt::Mark::kTidRead);
    }
    return Wait::kNone;
  }

  bool AdmitRead(const rvt::Request& request) override { return read_sink_.Admit(request); }

  void BuildRequest(rvt::PacketWriter& writer, const rvt::Request& request, rvt::Psn psn,
                    bool again) override {
    if (request.kind == Kind::kNegotiation) return opfn_.BuildRequest(writer, psn, again);
    if (request.kind == Kind::kExtensionRead)
      return read_sink_.BuildRequest(writer, request, again);
    write_source_.BuildRequest(writer, request, psn, again);
  }

  bool BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index entry) override {
    const auto opcode = static_cast<Opcode>(peer_.connection.responder.ack_queue()[entry].opcode);
    return opcode == Opcode::kReadRequest ? read_source_.BuildResponse(writer, entry)
                                          : write_sink_.BuildResponse(writer, entry);
  }

 private:
  // TID-09. Fetching the answer again may take longer than the peer's retries last.
  void OnLostAnswer(const Header& header) {
    rvt::Connection& connection = peer_.connection;
    if (connection.requester.awaits_negotiation()) connection.requester.Resend();
    const bool request =
        header.opcode == Opcode::kWriteRequest || header.opcode == Opcode::kReadRequest;
    if (opfn_.NoteLostAnswer() && request && header.psn == connection.responder.r_psn().wire()) {
      connection.responder.NakAsNotReady(kBriefRnrCode);
    }
  }

  Peer peer_;
  Opfn opfn_{peer_};
  WriteSource write_source_{peer_};
  WriteSink write_sink_{peer_};
  ReadSink read_sink_{peer_};
  ReadSource read_source_{peer_};
};

Config Clamped(Config config) {
  auto clamp = [](uint32_t& value, uint32_t low, uint32_t high) {
    value = std::clamp(value, low, high);
  };
  config.page_bytes = std::bit_floor(std::clamp(config.page_bytes, 256U, 4096U));
  clamp(config.min_transfer_bytes, config.page_bytes, rvt::kMaxMessageBytes);
  clamp(config.segment_pages, 1, 2048);
  clamp(config.entry_pages, 1, TidList::kMaxEntryPages);
  clamp(config.max_write, 1, 7);
  clamp(config.max_read, 1, 7);
  clamp(config.flows, 1, kMaxFlows);
  clamp(config.entries, 1, 1024);
  clamp(config.flow_packets, 1, FlowPsn::kResyncSequence);
  config.link_bits_per_second = std::max<uint64_t>(config.link_bits_per_second, 1);
  return config;
}

class TidExtension final : public rvt::Extension {
 public:
  explicit TidExtension(const Config& config) : config_(Clamped(config)) {}

  std::unique_ptr<rvt::QpExtension> Attach(rvt::Connection& connection) override {
    if (!resources_) resources_.emplace(config_, connection.qp.env);
    return std::make_unique<TidQp>(connection, *resources_);
  }

  std::optional<rvt::Qpn> DestinationOf(const rvt::Packet& vendor_packet) const override {
    return VerbsQpOf(vendor_packet);
  }

  void AddUsage(rvt::Usage& usage) const override {
    if (!resources_) return;
    usage.tid_flows +=
        resources_->flows.used() + resources_->flows.written_off() + resources_->write_turns.used();
    usage.tid_entries += resources_->entries.used() + resources_->entries.written_off();
    usage.waiting_qps += resources_->flows.CountWaiters() + resources_->entries.CountWaiters() +
                         resources_->write_turns.CountWaiters();
  }

 private:
  const Config config_;
  std::optional<Resources> resources_;  // from the first connection on, which brings the clock
};

}  // namespace

Context::Context(const Config& config) : extension_(std::make_unique<TidExtension>(config)) {}
Context::~Context() = default;

}  // namespace softrvt::tid
