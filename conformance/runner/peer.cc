#include "conformance/runner/peer.h"

#include <algorithm>

#include "conformance/target/memory.h"

namespace softrvt::conformance {
namespace {

constexpr uint64_t kDefaultPayloadBytes = 16;
constexpr uint64_t kMaxPayloadBytes = 16 << 10;

const Layout& LayoutFor(Arguments& arguments) {
  const Layout* layout = FindLayout(arguments.Word());
  if (!layout) throw ScriptError("there is no packet called " + arguments.Word());
  return *layout;
}

bool IsFullPacket(const Layout& layout) {
  return layout.name.ends_with("_FIRST") || layout.name.ends_with("_MIDDLE");
}

// Adds the origin to every IB PSN (sign 1), or takes it away (sign -1). Flow PSNs have none.
void ShiftPsns(const Layout& layout, bool from_device, const Connection& connection, int sign,
               Variables& fields) {
  const bool devices = from_device == (layout.role == Layout::kRequest);
  const uint64_t origin = devices ? connection.device_origin : connection.peer_origin;
  for (const char* name : {"psn", "verbs_psn"}) {
    const Field* field = layout.Find(name);
    if (field && field->bits == 24) fields[name] = (fields[name] + sign * origin) & field->mask();
  }
}

// `len=A,B from=X,Y` is A bytes of the stream from X, then B bytes from Y.
Buffer StreamBytes(const std::vector<uint64_t>& lengths, const std::vector<uint64_t>& positions,
                   uint64_t stream) {
  if (lengths.size() != positions.size()) throw ScriptError("give one `from` for each `len`");
  Buffer bytes;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] > kMaxPayloadBytes) throw ScriptError("`len` is too long for one packet");
    bytes.resize(bytes.size() + lengths[i]);
    FillFromStream(stream + positions[i], std::span(bytes).last(lengths[i]));
  }
  return bytes;
}

void ExpectPayload(const Buffer& payload, const Variables& defaults, Arguments& arguments) {
  const auto usual = [&](const char* name, std::vector<uint64_t> otherwise) {
    return arguments.List(name,
                          defaults.contains(name) ? std::vector{defaults.at(name)} : otherwise);
  };
  const std::vector<uint64_t> lengths = usual("len", {payload.size()});
  const std::vector<uint64_t> positions = usual("from", {});
  const Buffer expected = StreamBytes(lengths, positions.empty() ? lengths : positions, 0);
  ExpectEqual("len", expected.size(), payload.size());
  const size_t at = std::ranges::mismatch(expected, payload).in1 - expected.begin();
  if (!positions.empty() && at < payload.size()) {
    ExpectEqual("payload byte " + std::to_string(at), expected[at], payload[at]);
  }
}

}  // namespace

bool Peer::Execute(Arguments& arguments) {
  const std::string& command = arguments.statement().command;
  if (command == "<") {
    Inject(arguments);
  } else if (command == ">") {
    Expect(arguments);
  } else if (command == "quiet") {
    scene_.Pause(arguments, [this] { return HasUnread(); });
    ExpectNothingUnread();
  } else if (command == "ignore") {
    scene_.Pause(arguments, [] { return false; });
    while (HasUnread()) TakeArrival(nullptr);
  } else if (command == "peer") {
    Configure(arguments);
  } else {
    return false;
  }
  return true;
}

void Peer::Configure(Arguments& arguments) {
  Connection& connection = scene_.ConnectionFor(arguments);
  connection.peer_shows_opfn = arguments.Get("opfn", connection.peer_shows_opfn);
  connection.device_origin += arguments.Get("device_origin", 0);
  connection.peer_origin += arguments.Get("peer_origin", 0);
}

void Peer::Inject(Arguments& arguments) {
  ExpectNothingUnread();
  const Layout& layout = LayoutFor(arguments);
  const Connection& connection = scene_.ConnectionFor(arguments);
  const bool full = IsFullPacket(layout);
  Variables fields{{"len", full ? connection.attributes.at("mtu") : kDefaultPayloadBytes},
                   {"from", 0},
                   {"dqpn", connection.qpn},
                   {"ackreq", layout.role == Layout::kRequest && !full},
                   {"opfn", connection.peer_shows_opfn && !layout.is_tid()}};
  if (layout.is_tid()) {
    for (const auto& [name, value] : segments_.Defaults(layout, false, connection, arguments)) {
      fields[name] = value;
    }
  }
  Buffer payload;
  if (layout.payload == Layout::kData) {
    payload = StreamBytes(arguments.List("len", {fields["len"]}),
                          arguments.List("from", {fields["from"]}), kPeerStream);
    fields["len"] = payload.size();
  }
  fields.insert({{"opcode", layout.opcode},
                 {"kind", layout.aeth_kind},
                 {"pkey", 0xffff},
                 {"credits", 31},
                 {"pad", -payload.size() % 4}});
  const Region* region = layout.Find("va") ? &scene_.RegionFor(arguments) : nullptr;
  if (region) fields.insert({{"va", 0}, {"rkey", region->rkey}});
  if (layout.Find("dmalen")) fields["dmalen"] = fields["len"];
  if (!fields.contains("psn")) arguments.Require("psn");
  for (const Field& field : layout.fields) {
    if (const auto value = arguments.Find(field.name)) fields[field.name] = *value;
  }
  if (layout.payload == Layout::kTidList)
    payload = segments_.Advertise(fields, connection, arguments);

  const Nanoseconds now = scene_.target.Now();
  scene_.Record(now, "device <-- " + Describe(layout, fields, payload.size()));
  scene_.MarkEvent(now);
  if (region) fields["va"] = arguments.Get("address", region->address + fields["va"]);
  ShiftPsns(layout, false, connection, 1, fields);
  Buffer bytes = Encode({&layout, fields, payload}, arguments.Get("reserved", 0));
  Envelope envelope = scene_.target.EnvelopeToDevice();
  Damage(arguments, envelope, bytes);
  scene_.target.Inject(envelope, bytes);
}

// Seals the packet, spoiling it before or afterwards as the script asks.
void Peer::Damage(Arguments& arguments, Envelope& envelope, Buffer& bytes) const {
  envelope.source.back() += arguments.Get("stranger", 0);
  envelope.source_port = arguments.Get("source_port", envelope.source_port);
  envelope.ip_id = arguments.Get("ip_id", 0);
  if (const auto kept = arguments.Find("truncate")) {
    bytes.resize(std::min(*kept, bytes.size() - 4) + 4);
  }
  Seal(envelope, bytes);
  if (const auto byte = arguments.Find("flip")) {
    if (*byte >= bytes.size()) throw ScriptError("`flip` is beyond the packet");
    bytes[*byte] ^= 0x10;
  }
}

void Peer::Expect(Arguments& arguments) {
  const Layout& layout = LayoutFor(arguments);
  const Connection& connection = scene_.ConnectionFor(arguments);
  auto& arrivals = scene_.target.arrivals();
  if (!scene_.Await(arguments, [&] {
        return HasUnread() ? std::optional(arrivals.front().time) : std::nullopt;
      })) {
    throw Mismatch("packet: expected " + layout.name + ", actual none");
  }
  const uint32_t icrc = StoredIcrc(arrivals.front().bytes);
  scene_.MarkEvent(arrivals.front().time);
  const Packet packet = TakeArrival(&connection);
  if (packet.layout != &layout) {
    throw Mismatch("packet: expected " + layout.name + ", actual " + packet.layout->name);
  }
  Variables expected{{"dqpn", connection.attributes.at("peer_qpn")}};
  if (layout.is_tid()) expected = segments_.Defaults(layout, true, connection, arguments);
  if (IsFullPacket(layout)) expected["len"] = connection.attributes.at("mtu");
  expected.insert({{"version", 0}, {"pkey", 0xffff}, {"se", 0}, {"rkey", kPeerRkey}});
  ExpectFields(layout, packet.fields, expected, arguments);
  if (layout.payload == Layout::kTidList) {
    segments_.Accept(packet.fields, packet.payload, connection, arguments);
  } else {
    if (layout.payload == Layout::kNothing) expected["len"] = 0;
    ExpectPayload(packet.payload, expected, arguments);
  }
  ExpectEqual("icrc", arguments.Get("icrc", icrc), icrc);
}

void Peer::ExpectFields(const Layout& layout, const Variables& actual, Variables expected,
                        Arguments& arguments) {
  if (const auto address = arguments.Find("address")) expected["va"] = *address - kPeerAddress;
  for (const Field& field : layout.fields) {
    const auto text = arguments.Text(field.name);
    if (text && text->starts_with('?')) {
      scene_.variables[text->substr(1)] = actual.at(field.name);
    } else if (text || expected.contains(field.name)) {
      const uint64_t value = arguments.Get(field.name, expected[field.name]);
      ExpectEqual(field.name, value & field.mask(), actual.at(field.name));
    }
  }
}

bool Peer::HasUnread() {
  auto& arrivals = scene_.target.arrivals();
  const auto is_straggler = [this](const Buffer& bytes) {
    const size_t at = !bytes.empty() && bytes[0] >= 0xe0 ? 45 : 5;  // verbs_qp, or the BTH's QPN
    if (bytes.size() < at + 3) return false;
    const uint64_t qpn = bytes[at] << 16 | bytes[at + 1] << 8 | bytes[at + 2];
    return qpn >= kFirstPeerQpn && qpn < first_qpn_;
  };
  while (!arrivals.empty() && is_straggler(arrivals.front().bytes)) arrivals.pop_front();
  return !arrivals.empty();
}

void Peer::ExpectNothingUnread() {
  if (HasUnread())
    throw Mismatch("packet: expected none, actual " + TakeArrival(nullptr).layout->name);
}

void Peer::RecordUnread() {
  try {
    for (int i = 0; i < 4 && HasUnread(); ++i) TakeArrival(nullptr);
  } catch (const Mismatch& malformed) {
    scene_.Record(scene_.target.Now(), std::string("device --> ") + malformed.what());
  }
}

// Applies the checks that every packet must pass, and makes its PSNs and address relative.
Packet Peer::TakeArrival(const Connection* connection) {
  const Arrival arrival = std::move(scene_.target.arrivals().front());
  scene_.target.arrivals().pop_front();
  Packet packet;
  try {
    packet = Decode(arrival.bytes);
  } catch (const MalformedPacket& why) {
    throw Mismatch(std::string("a malformed packet: ") + why.what());
  }
  Variables& fields = packet.fields;
  for (const auto& [name, each] : scene_.connections) {
    const uint64_t qpn = fields[packet.layout->is_tid() ? "verbs_qp" : "dqpn"];
    if (!connection && each.attributes.at("peer_qpn") == qpn) connection = &each;
  }
  if (connection) ShiftPsns(*packet.layout, true, *connection, -1, fields);
  if (fields.contains("va")) fields["va"] -= kPeerAddress;
  scene_.Record(arrival.time,
                "device --> " + Describe(*packet.layout, fields, packet.payload.size()));

  const bool id_unknown = !scene_.target.exact() && IsIpv4(arrival.envelope.source);
  if (!id_unknown || !FindIpId(arrival.envelope, arrival.bytes)) {
    ExpectEqual("icrc (RC-02)", ComputeIcrc(arrival.envelope, arrival.bytes),
                StoredIcrc(arrival.bytes));
  }
  return packet;
}

// Leaves out what is the same in every packet, and flags that are clear.
std::string Peer::Describe(const Layout& layout, const Variables& fields,
                           size_t payload_bytes) const {
  static const std::set<std::string> kDull = {"opcode", "migreq", "pad",  "version", "pkey",
                                              "kind",   "kver",   "hcrc", "jkey",    "om",
                                              "rkey",   "opfn",   "sh",   "flow_qp"};
  std::string text = layout.name;
  for (const Field& field : layout.fields) {
    const auto value = fields.find(field.name);
    const bool qpn = field.name == "dqpn" || field.name == "verbs_qp";
    if (value == fields.end() || kDull.contains(field.name)) continue;
    if ((field.bits == 1 && !value->second) || (qpn && scene_.connections.size() == 1)) continue;
    text += " " + field.name + "=" + FormatNumber(value->second & field.mask());
  }
  return payload_bytes ? text + " len=" + std::to_string(payload_bytes) : text;
}

}  // namespace softrvt::conformance
