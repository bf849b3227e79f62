#include "conformance/runner/segments.h"

namespace softrvt::conformance {
namespace {

constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kKdethQp = 0x800000;
constexpr uint64_t kDeviceJkey = 32;
constexpr uint64_t kPeerFlowQp = kKdethQp | 7 << 11 | kPeerContext;
constexpr uint64_t kPeerEntryPages = 12;  // so that a full segment ends in a shorter entry

uint64_t DivideUp(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

// A READ REQ states its segment's length; a WRITE RESP leaves it implied.
uint64_t BytesOf(const Variables& fields, Arguments& arguments) {
  const uint64_t bytes =
      arguments.Get("size", fields.contains("dmalen") ? fields.at("dmalen") : 256 << 10);
  if (bytes > 64 << 20) throw Mismatch("a segment of " + FormatNumber(bytes) + " bytes");
  return bytes;
}

}  // namespace

Variables Segments::PlaceData(const Segment& segment, uint64_t packet, uint64_t mtu) {
  uint64_t done = 0;
  for (const TidEntry& entry : segment.entries) {
    const uint64_t room = std::min(entry.pages * kPageBytes, segment.bytes - done);
    if (packet < DivideUp(room, mtu)) {
      const uint64_t offset = packet * mtu, length = std::min(mtu, room - offset);
      return {{"tid", entry.index},
              {"tidctrl", entry.control},
              {"om", 1},
              {"offset", offset / 64},
              {"sh", done + offset + length < segment.bytes},
              {"intr", 0},
              {"dqpn", segment.flow_qp},
              {"len", length},
              {"from", segment.from + done + offset}};
    }
    packet -= DivideUp(room, mtu);
    done += room;
  }
  throw ScriptError("the segment has no such packet");
}

Variables Segments::Defaults(const Layout& layout, bool from_device, const Connection& connection,
                             Arguments& arguments) {
  const bool request = layout.name.ends_with("_REQ") || layout.name == "TID_RESYNC";
  Variables fields{
      {"kver", 1},
      {"hcrc", 0},
      {"ackreq", request},
      {"jkey", from_device ? kPeerJkey : kDeviceJkey},
      {"dqpn", kKdethQp | (from_device ? kPeerContext : 0)},
      {"verbs_qp", from_device ? connection.attributes.at("peer_qpn") : connection.qpn}};
  const auto name = arguments.Text("of");
  if (!name) return fields;
  if (!segments_.contains(*name)) throw ScriptError("no packet had grant=" + *name);

  const Segment& segment = segments_[*name];
  const uint64_t mtu = connection.attributes.at("mtu");
  const uint64_t packet = arguments.Get("packet", DivideUp(segment.bytes, mtu) - 1);
  fields["psn"] = scene_.variables[*name] + packet;
  if (layout.payload != Layout::kData) {
    fields["verbs_psn"] = segment.ib_psn;
    if (!from_device) fields["flow_qp"] = segment.flow_qp;
    return fields;
  }
  for (const auto& [field, value] : PlaceData(segment, packet, mtu)) fields[field] = value;
  if (layout.role == Layout::kResponse) {
    fields["verbs_psn"] = segment.ib_psn + packet;
  } else {
    fields["ackreq"] = !fields["sh"];
  }
  return fields;
}

Buffer Segments::Advertise(Variables& fields, const Connection& connection, Arguments& arguments) {
  const uint64_t bytes = BytesOf(fields, arguments);
  const std::string name = arguments.Text("grant").value_or("");
  std::vector<TidEntry> entries;
  if (segments_.contains(name) && !arguments.Text("pages")) {
    entries = segments_[name].entries;
    fields.try_emplace("flow_psn", scene_.variables[name]);
  } else {
    std::vector<uint64_t> sizes(bytes / kPageBytes / kPeerEntryPages, kPeerEntryPages);
    if (const uint64_t rest = DivideUp(bytes, kPageBytes) - sizes.size() * kPeerEntryPages) {
      sizes.push_back(rest);
    }
    for (const uint64_t pages : arguments.List("pages", sizes)) {
      ++next_entry_;
      entries.push_back({next_entry_ % 1024, 1 + next_entry_ % 3, static_cast<uint32_t>(pages)});
    }
    fields.try_emplace("flow_psn", next_flow_psn_);
    next_flow_psn_ = fields["flow_psn"] + DivideUp(bytes, connection.attributes.at("mtu"));
  }
  fields.try_emplace("flow_qp", kPeerFlowQp);
  Remember(fields, entries, bytes, arguments);
  return EncodeTidList(entries);
}

void Segments::Accept(const Variables& fields, const Buffer& list, const Connection& connection,
                      Arguments& arguments) {
  const std::vector<TidEntry> entries = DecodeTidList(list);
  const uint64_t bytes = BytesOf(fields, arguments), mtu = connection.attributes.at("mtu");
  if (entries.size() > 64) throw Mismatch("the TID list has over 64 entries (TID-21)");
  uint64_t covered = 0, packets = 0;
  for (const TidEntry& entry : entries) {
    if (entry.pages == 0 || entry.control == 0) throw Mismatch("a TID entry is empty (TID-21)");
    covered += entry.pages * kPageBytes;
    packets += DivideUp(entry.pages * kPageBytes, mtu);
  }
  ExpectEqual("bytes in the TID list (TID-21)", bytes, covered);
  ExpectEqual("packets for the TID list (TID-20)", DivideUp(bytes, mtu), packets);
  ExpectEqual("flow_qp without its flow (TID-95)", kKdethQp, fields.at("flow_qp") & ~0xf800);

  const auto earlier = segments_.find(arguments.Text("grant").value_or(""));
  if (earlier != segments_.end() && earlier->second.entries != entries) {
    throw Mismatch("the TID list differs from the one first advertised (TID-51, TID-72)");
  }
  Remember(fields, entries, bytes, arguments);
}

void Segments::Remember(const Variables& fields, std::vector<TidEntry> entries, uint64_t bytes,
                        Arguments& arguments) {
  const auto name = arguments.Text("grant");
  if (!name) return;
  Segment& segment = segments_[*name];
  segment = {std::move(entries), bytes, arguments.Get("from", segment.from), fields.at("psn"),
             fields.at("flow_qp")};
  scene_.variables[*name] = fields.at("flow_psn");
}

}  // namespace softrvt::conformance
