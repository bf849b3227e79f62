#include "tid/peer.h"

namespace softrvt::tid {
namespace {

uint32_t RoundUp(uint32_t value, uint32_t unit) { return rvt::PacketsFor(value, unit) * unit; }

}  // namespace

// A segment has to fit one generation of a flow and the entries that exist, and two of them should
// fit the sink budget, so that one is granted while the other arrives (TID-94, TID-100).
Peer::Peer(rvt::Connection& rc, Resources& shared) : connection(rc), qp(rc.qp), resources(shared) {
  const uint32_t page = config().page_bytes;
  const uint32_t unit = std::max(page, mtu());
  const uint32_t largest_entry =
      std::min(TidList::kMaxEntryPages * page, TidList::kMaxEntryBytes) / unit * unit;
  const uint32_t most_entries = std::min<uint32_t>(config().entries, TidList::kMaxEntries);
  const uint32_t budget_packets = rc.sink_budget.limit() / 2 / rvt::Budget::CostOf(mtu(), 1);
  const uint32_t bytes =
      std::min({config().segment_pages * page, config().flow_packets * mtu(),
                std::max(budget_packets * mtu(), unit), most_entries * largest_entry});
  segment_pages_ = bytes / page;
  const uint32_t needed = rvt::PacketsFor(local_segment_bytes(), most_entries);
  entry_bytes_ =
      std::min(RoundUp(std::max(config().entry_pages * page, needed), unit), largest_entry);
}

std::optional<Parameters> Peer::LocalParameters() const {
  if (!config().enabled || segment_pages_ == 0) return std::nullopt;
  return Parameters{.segment_pages = segment_pages_,
                    .timeout = qp.attributes.timeout,
                    .max_read = static_cast<uint8_t>(config().max_read),
                    .max_write = static_cast<uint8_t>(config().max_write)};
}

// TID-18
Header Peer::NewHeader(Opcode opcode, uint32_t psn) const {
  return {.opcode = opcode,
          .destination = rvt::Qpn{uint32_t{remote.qp_prefix} << 16 | remote.context},
          .psn = psn,
          .jkey = remote.jkey,
          .verbs_qp = qp.attributes.destination_qpn};
}

// TID-19
Header Peer::NewDataHeader(Opcode opcode, const Segment& segment, uint32_t packet) const {
  Header header = NewHeader(opcode, 0);
  Aim(header, segment, packet);
  header.destination = segment.flow_qp;
  header.suppress_header = packet + 1 < segment.packets;
  header.interrupt = header.suppress_header && remote.urgent;
  return header;
}

void Peer::Aim(Header& header, const Segment& segment, uint32_t packet) const {
  header.psn = segment.PsnOf(packet).wire();
  header.placement = segment.entries.PlacementOf(packet * mtu(), config().page_bytes);
}

rvt::MutableBytes Peer::Begin(rvt::PacketWriter& writer, const Header& header,
                              size_t payload_bytes) const {
  const rvt::MutableBytes space = writer.Begin(BthOf(header), kHeaderBytes + payload_bytes);
  WriteHeader(header, space.data());
  return space.subspan(kHeaderBytes);
}

rvt::PacketRun Peer::BeginData(rvt::PacketWriter& writer, Header header, const Segment& segment,
                               uint32_t first, uint32_t end) const {
  const rvt::MutableBytes payload = Begin(writer, header, segment.BytesOf(first, mtu()));
  rvt::PacketRun run(writer, qp.attributes.route, payload, end - 1 - first);
  for (uint32_t i = 1; i < run.size(); ++i) {
    Aim(header, segment, first + i);
    header.verbs_psn = (header.verbs_psn + 1) & rvt::kMask24;
    Readdress(header, run[i]);
  }
  return run;
}

void Peer::BeginAdvertisement(rvt::PacketWriter& writer, Header header,
                              const Segment& segment) const {
  header.flow_psn = segment.first;
  header.flow_qp = segment.flow_qp;
  segment.entries.Store(Begin(writer, header, segment.entries.wire_bytes()).data());
}

std::optional<Segment> Peer::ReadAdvertisement(const Packet& packet, uint32_t length) const {
  const auto entries = TidList::Parse(packet.payload, length, config().page_bytes, mtu());
  if (!entries) return std::nullopt;
  const Segment segment{.length = length,
                        .packets = rvt::PacketsFor(length, mtu()),
                        .first = packet.header.flow_psn,
                        .flow_qp = packet.header.flow_qp,
                        .entries = *entries};
  if (!segment.fits_its_generation()) return std::nullopt;
  return segment;
}

}  // namespace softrvt::tid
