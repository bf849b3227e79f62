#include "tid/wire.h"

#include "rvt/wire/bytes.h"

namespace softrvt::tid {
namespace {

using rvt::Load32;
using rvt::Raw;
using rvt::Store32;

constexpr uint64_t kTidRdmaCapability = 1;

// Where each field lies in the header of one opcode; 0 if it has none.
struct Layout {
  const char* name;
  uint8_t reth, aeth, flow_psn, verbs_psn, flow_qp;
  bool data;
};

constexpr Layout kLayouts[] = {
    {.name = "TID_WRITE_REQ", .reth = 8},
    {.name = "TID_WRITE_RESP", .aeth = 8, .flow_psn = 24, .flow_qp = 28},
    {.name = "TID_WRITE_DATA", .data = true},
    {.name = "TID_WRITE_DATA_LAST", .data = true},
    {.name = "TID_READ_REQ", .reth = 8, .flow_psn = 24, .flow_qp = 28},
    {.name = "TID_READ_RESP", .aeth = 8, .verbs_psn = 28, .data = true},
    {.name = "TID_RESYNC"},
    {.name = "TID_ACK", .aeth = 8, .flow_psn = 20, .verbs_psn = 24, .flow_qp = 28},
};
constexpr size_t kVerbsQpOffset = 32;
constexpr uint32_t kLargeOffsetMode = 1 << 15;  // OFFSET counts 64 bytes instead of 4

constexpr uint64_t Bits(uint64_t word, int high, int low) {
  return word >> low & ((uint64_t{2} << (high - low)) - 1);
}

uint32_t KdethOf(const Header& header) {
  const uint32_t version = uint32_t{header.version} << 30;
  if (!kLayouts[Raw(header.opcode)].data) return version;
  const Placement& place = header.placement;
  return version | header.suppress_header << 29 | header.interrupt << 28 | place.control << 26 |
         place.tid << 16 | kLargeOffsetMode | place.offset / 64;
}

}  // namespace

const char* Name(Opcode opcode) { return kLayouts[Raw(opcode)].name; }

std::optional<rvt::Qpn> VerbsQpOf(const rvt::Packet& packet) {
  const rvt::Header& bth = packet.header;
  if (bth.transport != rvt::Transport::kVendor || Raw(bth.opcode) >= std::size(kLayouts) ||
      packet.payload.size() < kHeaderBytes) {
    return std::nullopt;
  }
  return rvt::Qpn{Load32(&packet.payload[kVerbsQpOffset]) & rvt::kMask24};
}

std::optional<Packet> ParsePacket(const rvt::Packet& packet) {
  const std::optional<rvt::Qpn> verbs_qp = VerbsQpOf(packet);
  if (!verbs_qp) return std::nullopt;
  const rvt::Header& bth = packet.header;
  const Layout& at = kLayouts[Raw(bth.opcode)];
  const uint8_t* from = packet.payload.data();
  const uint32_t kdeth = rvt::LoadLittle32(from);
  Header header{.opcode = static_cast<Opcode>(bth.opcode),
                .ack_request = bth.ack_request,
                .destination = bth.destination,
                .psn = bth.psn,
                .version = static_cast<uint8_t>(Bits(kdeth, 31, 30)),
                .jkey = from[4],
                .verbs_qp = *verbs_qp};
  if (at.data) {
    header.suppress_header = Bits(kdeth, 29, 29);
    header.interrupt = Bits(kdeth, 28, 28);
    header.placement.control = Bits(kdeth, 27, 26);
    header.placement.tid = Bits(kdeth, 25, 16);
    header.placement.offset = Bits(kdeth, 14, 0) * (kdeth & kLargeOffsetMode ? 64 : 4);
  }
  if (at.reth) header.reth = rvt::Reth::Load(from + at.reth);
  if (at.aeth) header.aeth = rvt::Aeth::Load(from + at.aeth);
  if (at.flow_psn) header.flow_psn = FlowPsn(Load32(from + at.flow_psn));
  if (at.verbs_psn) header.verbs_psn = Load32(from + at.verbs_psn) & rvt::kMask24;
  if (at.flow_qp) header.flow_qp = rvt::Qpn{Load32(from + at.flow_qp) & rvt::kMask24};
  return Packet{header, packet.payload.subspan(kHeaderBytes)};
}

rvt::Header BthOf(const Header& header) {
  return {.transport = rvt::Transport::kVendor,
          .opcode = static_cast<rvt::Opcode>(header.opcode),
          .ack_request = header.ack_request,
          .destination = header.destination,
          .psn = header.psn};
}

void WriteHeader(const Header& header, uint8_t* to) {
  const Layout& at = kLayouts[Raw(header.opcode)];
  std::memset(to, 0, kHeaderBytes);
  rvt::StoreLittle32(to, KdethOf(header));
  to[4] = header.jkey;
  if (at.reth) header.reth.Store(to + at.reth);
  if (at.aeth) header.aeth.Store(to + at.aeth);
  if (at.flow_psn) Store32(to + at.flow_psn, header.flow_psn.wire());
  if (at.verbs_psn) Store32(to + at.verbs_psn, header.verbs_psn);
  if (at.flow_qp) Store32(to + at.flow_qp, Raw(header.flow_qp));
  Store32(to + kVerbsQpOffset, Raw(header.verbs_qp));
}

void Readdress(const Header& header, rvt::MutableBytes packet) {
  const Layout& at = kLayouts[Raw(header.opcode)];
  uint8_t* to = &packet[rvt::kBthBytes];
  Store32(&packet[rvt::kPsnOffset], uint32_t{header.ack_request} << 31 | header.psn);
  rvt::StoreLittle32(to, KdethOf(header));
  if (at.verbs_psn) Store32(to + at.verbs_psn, header.verbs_psn);
}

std::optional<Parameters> Parameters::Decode(uint64_t word) {
  Parameters parameters;
  parameters.context = Bits(word, 63, 56);
  parameters.qp_prefix = Bits(word, 55, 48);
  parameters.segment_pages = Bits(word, 47, 37) + 1;
  parameters.timeout = Bits(word, 36, 32);
  parameters.urgent = Bits(word, 25, 25);
  parameters.jkey = Bits(word, 21, 16);
  parameters.max_read = Bits(word, 15, 10);
  parameters.max_write = Bits(word, 9, 4);
  if ((word & kCapabilityMask) != kTidRdmaCapability || parameters.max_read == 0 ||
      parameters.max_write == 0) {
    return std::nullopt;
  }
  return parameters;
}

uint64_t Parameters::Encode() const {
  return uint64_t{context} << 56 | uint64_t{qp_prefix} << 48 | uint64_t{segment_pages - 1} << 37 |
         uint64_t{timeout} << 32 | uint64_t{urgent} << 25 | uint64_t{jkey} << 16 |
         uint64_t{max_read} << 10 | uint64_t{max_write} << 4 | kTidRdmaCapability;
}

}  // namespace softrvt::tid
