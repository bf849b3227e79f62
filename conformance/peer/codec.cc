#include "conformance/peer/codec.h"

#include <algorithm>

namespace softrvt::conformance {
namespace {

constexpr size_t kBthBytes = 12;
constexpr size_t kTidHeaderBytes = 36;
constexpr size_t kIcrcBytes = 4;

struct Extension {
  size_t bytes;
  std::vector<Field> fields;
};

Extension Aeth(const char* code) {
  return {4, {{"kind", 0, 3, 29}, {code, 0, 5, 24}, {"msn", 0, 24}}};
}
Extension Reth() { return {16, {{"va", 0, 64}, {"rkey", 8}, {"dmalen", 12}}}; }
Extension Word(const char* name, int bits = 32) { return {bits > 32 ? 8U : 4U, {{name, 0, bits}}}; }

void Place(Layout& layout, size_t offset, const Extension& extension) {
  for (Field field : extension.fields) {
    field.offset += offset;
    layout.fields.push_back(field);
  }
}

std::vector<Field> Bth(int psn_bits) {
  return {{"opcode", 0, 8, 24},  {"se", 0, 1, 23}, {"migreq", 0, 1, 22}, {"pad", 0, 2, 20},
          {"version", 0, 4, 16}, {"pkey", 0, 16},  {"fecn", 4, 1, 31},   {"becn", 4, 1, 30},
          {"opfn", 4, 1, 24},    {"dqpn", 4, 24},  {"ackreq", 8, 1, 31}, {"psn", 8, psn_bits}};
}

void AddStandardLayouts(std::vector<Layout>& layouts) {
  using enum Layout::Payload;
  const auto add = [&](const char* name, uint8_t opcode, Layout::Payload payload,
                       std::vector<Extension> extensions = {}, int aeth_kind = 0) {
    const auto role = opcode >= 0x0d && opcode <= 0x12 ? Layout::kResponse : Layout::kRequest;
    Layout layout{name, opcode, role, payload, kBthBytes, Bth(24), aeth_kind};
    for (const Extension& extension : extensions) {
      Place(layout, layout.header_bytes, extension);
      layout.header_bytes += extension.bytes;
    }
    layouts.push_back(layout);
  };
  const Extension ack = Aeth("credits");
  add("SEND_FIRST", 0x00, kData);
  add("SEND_MIDDLE", 0x01, kData);
  add("SEND_LAST", 0x02, kData);
  add("SEND_LAST_IMM", 0x03, kData, {Word("imm")});
  add("SEND_ONLY", 0x04, kData);
  add("SEND_ONLY_IMM", 0x05, kData, {Word("imm")});
  add("WRITE_FIRST", 0x06, kData, {Reth()});
  add("WRITE_MIDDLE", 0x07, kData);
  add("WRITE_LAST", 0x08, kData);
  add("WRITE_LAST_IMM", 0x09, kData, {Word("imm")});
  add("WRITE_ONLY", 0x0a, kData, {Reth()});
  add("WRITE_ONLY_IMM", 0x0b, kData, {Reth(), Word("imm")});
  add("READ_REQUEST", 0x0c, kNothing, {Reth()});
  add("READ_FIRST", 0x0d, kData, {ack});
  add("READ_MIDDLE", 0x0e, kData);
  add("READ_LAST", 0x0f, kData, {ack});
  add("READ_ONLY", 0x10, kData, {ack});
  add("ACK", 0x11, kNothing, {ack});
  add("RNR_NAK", 0x11, kNothing, {Aeth("timer")}, 1);
  add("NAK", 0x11, kNothing, {Aeth("code")}, 3);
  add("ATOMIC_ACK", 0x12, kNothing, {ack, Word("value", 64)});
  add("COMPARE_SWAP", 0x13, kNothing,
      {Word("va", 64), Word("rkey"), Word("swap", 64), Word("compare", 64)});
  add("FETCH_ADD", 0x14, kNothing,
      {Word("va", 64), Word("rkey"), Word("add", 64), Word("compare", 64)});
  add("SEND_LAST_INV", 0x16, kData, {Word("invalidate")});
  add("SEND_ONLY_INV", 0x17, kData, {Word("invalidate")});
}

// RC-104: a twin for each of those, in which a request has an XRCETH behind the BTH.
void AddXrcLayouts(std::vector<Layout>& layouts) {
  for (Layout layout : std::vector(layouts)) {
    layout.name = "XRC_" + layout.name;
    layout.opcode += 0xa0;
    if (layout.role == Layout::kRequest) {
      const Extension xrceth = Word("srqn", 24);
      for (Field& field : layout.fields) {
        if (field.offset >= kBthBytes) field.offset += xrceth.bytes;
      }
      Place(layout, kBthBytes, xrceth);
      layout.header_bytes += xrceth.bytes;
    }
    layouts.push_back(layout);
  }
}

void AddTidLayouts(std::vector<Layout>& layouts) {
  using enum Layout::Payload;
  using enum Layout::Role;
  const Extension kdeth{
      8, {{"kver", 0, 2, 30, true}, {"hcrc", 4, 16, 16, true}, {"jkey", 4, 8, 0, true}}};
  const Extension placement{4,
                            {{"sh", 0, 1, 29, true},
                             {"intr", 0, 1, 28, true},
                             {"tidctrl", 0, 2, 26, true},
                             {"tid", 0, 10, 16, true},
                             {"om", 0, 1, 15, true},
                             {"offset", 0, 15, 0, true}}};
  const auto add = [&](const char* name, uint8_t opcode, Layout::Role role, int psn_bits,
                       Layout::Payload payload, std::map<size_t, Extension> extensions = {},
                       int aeth_kind = 0) {
    Layout layout{name,          opcode,   role, payload, kBthBytes + kTidHeaderBytes,
                  Bth(psn_bits), aeth_kind};
    Place(layout, kBthBytes, kdeth);
    if (payload == kData) Place(layout, kBthBytes, placement);
    extensions[32] = Word("verbs_qp", 24);
    for (const auto& [offset, extension] : extensions) Place(layout, kBthBytes + offset, extension);
    layouts.push_back(layout);
  };
  const Extension ack = Aeth("credits"), flow_psn = Word("flow_psn", 31),
                  flow_qp = Word("flow_qp", 24), verbs_psn = Word("verbs_psn", 24);
  add("TID_WRITE_REQ", 0xe0, kRequest, 24, kNothing, {{8, Reth()}});
  add("TID_WRITE_RESP", 0xe1, kResponse, 24, kTidList, {{8, ack}, {24, flow_psn}, {28, flow_qp}});
  add("TID_DATA", 0xe2, kRequest, 31, kData);
  add("TID_DATA_LAST", 0xe3, kRequest, 31, kData);
  add("TID_READ_REQ", 0xe4, kRequest, 24, kTidList, {{8, Reth()}, {24, flow_psn}, {28, flow_qp}});
  add("TID_READ_RESP", 0xe5, kResponse, 31, kData, {{8, ack}, {28, verbs_psn}});
  add("TID_RESYNC", 0xe6, kRequest, 31, kNothing);
  add("TID_ACK", 0xe7, kResponse, 31, kNothing,
      {{8, ack}, {20, flow_psn}, {24, verbs_psn}, {28, flow_qp}});
  add("TID_NAK", 0xe7, kResponse, 31, kNothing,
      {{8, Aeth("code")}, {20, flow_psn}, {24, verbs_psn}, {28, flow_qp}}, 3);
}

const std::vector<Layout>& Layouts() {
  static const std::vector<Layout> kAll = [] {
    std::vector<Layout> layouts;
    AddStandardLayouts(layouts);
    AddXrcLayouts(layouts);
    AddTidLayouts(layouts);
    return layouts;
  }();
  return kAll;
}

size_t BytesOf(const Field& field) { return field.bits > 32 ? 8 : 4; }
size_t ShiftOfByte(const Field& field, size_t byte) {
  return 8 * (field.little_endian ? byte : BytesOf(field) - 1 - byte);
}

uint64_t Load(const Field& field, std::span<const uint8_t> bytes) {
  uint64_t word = 0;
  for (size_t i = 0; i < BytesOf(field); ++i) {
    word |= uint64_t{bytes[field.offset + i]} << ShiftOfByte(field, i);
  }
  return word >> field.shift & field.mask();
}

void Store(const Field& field, uint64_t value, Buffer& bytes) {
  for (size_t i = 0; i < BytesOf(field); ++i) {
    const size_t shift = ShiftOfByte(field, i);
    bytes[field.offset + i] &= ~(field.mask() << field.shift >> shift);
    bytes[field.offset + i] |= (value & field.mask()) << field.shift >> shift;
  }
}

const Layout& Identify(std::span<const uint8_t> bytes) {
  if (bytes.size() < kBthBytes + kIcrcBytes) throw MalformedPacket("it is shorter than a BTH");
  for (const Layout& layout : Layouts()) {
    if (layout.opcode != bytes[0]) continue;
    if (bytes.size() < layout.header_bytes + kIcrcBytes) {
      throw MalformedPacket("it is too short for the headers of " + layout.name);
    }
    const Field* kind = layout.Find("kind");
    if (!kind || static_cast<int>(Load(*kind, bytes)) == layout.aeth_kind) return layout;
  }
  throw MalformedPacket("opcode " + std::to_string(bytes[0]) + ", or its syndrome, is unknown");
}

Field EntryField(size_t entry, int bits, int shift) { return {"", 4 * entry, bits, shift, true}; }

}  // namespace

const Field* Layout::Find(const std::string& field) const {
  const auto found = std::ranges::find(fields, field, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

const Layout* FindLayout(const std::string& name) {
  const auto found = std::ranges::find(Layouts(), name, &Layout::name);
  return found == Layouts().end() ? nullptr : &*found;
}

Buffer Encode(const Packet& packet, bool set_reserved_bits) {
  Buffer bytes(packet.layout->header_bytes, set_reserved_bits ? 0xff : 0);
  for (const Field& field : packet.layout->fields) {
    const auto value = packet.fields.find(field.name);
    Store(field, value == packet.fields.end() ? 0 : value->second, bytes);
  }
  bytes.insert(bytes.end(), packet.payload.begin(), packet.payload.end());
  bytes.resize((bytes.size() + 3) / 4 * 4 + kIcrcBytes);
  return bytes;
}

Packet Decode(std::span<const uint8_t> bytes) {
  Packet packet{&Identify(bytes)};
  for (const Field& field : packet.layout->fields) packet.fields[field.name] = Load(field, bytes);
  const size_t pad = packet.fields["pad"];
  const auto body = bytes.first(bytes.size() - kIcrcBytes).subspan(packet.layout->header_bytes);
  if (body.size() % 4 != 0 || body.size() < pad) {
    throw MalformedPacket("its payload is not padded to a multiple of 4 (RC-01)");
  }
  packet.payload.assign(body.begin(), body.end() - pad);

  // Whatever did not survive decoding was a reserved bit or a pad byte.
  const Buffer rebuilt = Encode(packet);
  const size_t differs = std::ranges::mismatch(rebuilt, bytes).in1 - rebuilt.begin();
  if (differs < bytes.size() - kIcrcBytes) {
    throw MalformedPacket("reserved or pad bits are set in byte " + std::to_string(differs) +
                          " of " + packet.layout->name + " (RC-01, RC-09, TID-17)");
  }
  return packet;
}

Buffer EncodeTidList(const std::vector<TidEntry>& entries) {
  Buffer bytes(4 * entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    Store(EntryField(i, 10, 22), entries[i].index, bytes);
    Store(EntryField(i, 2, 20), entries[i].control, bytes);
    Store(EntryField(i, 11, 0), entries[i].pages, bytes);
  }
  return bytes;
}

std::vector<TidEntry> DecodeTidList(std::span<const uint8_t> bytes) {
  std::vector<TidEntry> entries(bytes.size() / 4);
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i].index = Load(EntryField(i, 10, 22), bytes);
    entries[i].control = Load(EntryField(i, 2, 20), bytes);
    entries[i].pages = Load(EntryField(i, 11, 0), bytes);
  }
  return entries;
}

}  // namespace softrvt::conformance
