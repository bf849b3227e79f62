#include "rvt/wire/header.h"

#include <algorithm>

#include "rvt/wire/bytes.h"

namespace softrvt::rvt {
namespace {

enum Trait {
  kFirst = 1,
  kLast = 2,
  kOnly = kFirst | kLast,
  kPayload = 4,
  kReth = 8,
  kAtomicEth = 16,
  kAeth = 32,
  kAtomicAckEth = 64,
  kImmediate = 128,
  kIeth = 256,
};

constexpr std::array<OpcodeInfo, 32> MakeOpcodeTable() {
  std::array<OpcodeInfo, 32> table{};
  auto add = [&](Opcode opcode, const char* name, Family family, int traits) {
    auto has = [&](Trait trait) { return (traits & trait) != 0; };
    OpcodeInfo& info = table[Raw(opcode)] = {
        name,       family,          has(kFirst), has(kLast),         has(kPayload),
        has(kReth), has(kAtomicEth), has(kAeth),  has(kAtomicAckEth), has(kImmediate),
        has(kIeth)};
    info.extension_bytes = 16 * info.reth + 28 * info.atomic_eth + 4 * info.aeth +
                           8 * info.atomic_ack_eth + 4 * (info.immediate || info.ieth);
  };
  using enum Opcode;
  using enum Family;
  add(kSendFirst, "SEND_FIRST", kSend, kPayload | kFirst);
  add(kSendMiddle, "SEND_MIDDLE", kSend, kPayload);
  add(kSendLast, "SEND_LAST", kSend, kPayload | kLast);
  add(kSendLastWithImmediate, "SEND_LAST_IMM", kSend, kPayload | kLast | kImmediate);
  add(kSendLastWithInvalidate, "SEND_LAST_INV", kSend, kPayload | kLast | kIeth);
  add(kSendOnly, "SEND_ONLY", kSend, kPayload | kOnly);
  add(kSendOnlyWithImmediate, "SEND_ONLY_IMM", kSend, kPayload | kOnly | kImmediate);
  add(kSendOnlyWithInvalidate, "SEND_ONLY_INV", kSend, kPayload | kOnly | kIeth);
  add(kWriteFirst, "WRITE_FIRST", kWrite, kPayload | kFirst | kReth);
  add(kWriteMiddle, "WRITE_MIDDLE", kWrite, kPayload);
  add(kWriteLast, "WRITE_LAST", kWrite, kPayload | kLast);
  add(kWriteLastWithImmediate, "WRITE_LAST_IMM", kWrite, kPayload | kLast | kImmediate);
  add(kWriteOnly, "WRITE_ONLY", kWrite, kPayload | kOnly | kReth);
  add(kWriteOnlyWithImmediate, "WRITE_ONLY_IMM", kWrite, kPayload | kOnly | kReth | kImmediate);
  add(kReadRequest, "READ_REQUEST", kRead, kOnly | kReth);
  add(kCompareSwap, "COMPARE_SWAP", kAtomic, kOnly | kAtomicEth);
  add(kFetchAdd, "FETCH_ADD", kAtomic, kOnly | kAtomicEth);
  add(kAtomicWrite, "ATOMIC_WRITE", kAtomic, kPayload | kOnly | kReth);
  add(kReadResponseFirst, "READ_RESPONSE_FIRST", kResponse, kPayload | kFirst | kAeth);
  add(kReadResponseMiddle, "READ_RESPONSE_MIDDLE", kResponse, kPayload);
  add(kReadResponseLast, "READ_RESPONSE_LAST", kResponse, kPayload | kLast | kAeth);
  add(kReadResponseOnly, "READ_RESPONSE_ONLY", kResponse, kPayload | kOnly | kAeth);
  add(kAck, "ACK", kResponse, kOnly | kAeth);
  add(kAtomicAck, "ATOMIC_ACK", kResponse, kOnly | kAeth | kAtomicAckEth);
  return table;
}

constexpr uint32_t kCredits[] = {
    0,   1,   2,   3,   4,    6,    8,    12,   16,   24,   32,   48,    64,    96,    128,  192,
    256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768};

bool IsKnown(Transport transport, Opcode opcode) {
  switch (transport) {
    case Transport::kRc:
    case Transport::kXrc:
      return kOpcodes[Raw(opcode)].family != Family::kUnknown;
    case Transport::kUc:
      return opcode <= Opcode::kWriteOnlyWithImmediate;
    case Transport::kUd:
      return opcode == Opcode::kSendOnly || opcode == Opcode::kSendOnlyWithImmediate;
    case Transport::kVendor:
      return true;
  }
  return false;
}

size_t SizeOf(const Header& header) {
  if (header.transport == Transport::kVendor) return kBthBytes;
  return kBthBytes + 8 * (header.transport == Transport::kUd) + 4 * header.has_xrceth() +
         header.info().extension_bytes;
}

void LoadExtensionHeaders(const uint8_t* from, Header& header) {
  auto take = [&](size_t size) { return (from += size) - size; };
  const OpcodeInfo& has = header.info();
  if (header.transport == Transport::kUd) {
    header.qkey = Load32(take(4));
    header.without_grh = *from & 0x80;
    header.source = Qpn{Load32(take(4)) & kMask24};
  } else if (header.has_xrceth()) {
    header.set_srq(Srqn{Load32(take(4)) & kMask24});
  }
  if (has.reth) header.reth = Reth::Load(take(16));
  if (has.atomic_eth) {
    header.reth.address = Load64(take(8));
    header.reth.rkey = Key{Load32(take(4))};
    header.swap_or_add = Load64(take(8));
    header.compare = Load64(take(8));
  }
  if (has.aeth) header.aeth = Aeth::Load(take(4));
  if (has.atomic_ack_eth) header.original = Load64(take(8));
  if (has.immediate || has.ieth) header.immediate = Load32(from);
}

void StoreExtensionHeaders(const Header& header, uint8_t* to) {
  auto take = [&](size_t size) { return (to += size) - size; };
  const OpcodeInfo& has = header.info();
  if (header.transport == Transport::kUd) {
    Store32(take(4), header.qkey);
    Store32(take(4), uint32_t{header.without_grh} << 31 | Raw(header.source));
  } else if (header.has_xrceth()) {
    Store32(take(4), Raw(header.srq()));
  }
  if (has.reth) header.reth.Store(take(16));
  if (has.atomic_eth) {
    Store64(take(8), header.reth.address);
    Store32(take(4), Raw(header.reth.rkey));
    Store64(take(8), header.swap_or_add);
    Store64(take(8), header.compare);
  }
  if (has.aeth) header.aeth.Store(take(4));
  if (has.atomic_ack_eth) Store64(take(8), header.original);
  if (has.immediate || has.ieth) Store32(to, header.immediate);
}

}  // namespace

constinit const std::array<OpcodeInfo, 32> kOpcodes = MakeOpcodeTable();

Reth Reth::Load(const uint8_t* from) {
  return {Load64(from), Key{Load32(from + 8)}, Load32(from + 12)};
}

void Reth::Store(uint8_t* to) const {
  Store64(to, address);
  Store32(to + 8, Raw(rkey));
  Store32(to + 12, length);
}

Aeth Aeth::Load(const uint8_t* from) { return {from[0], Load32(from) & kMask24}; }

void Aeth::Store(uint8_t* to) const { Store32(to, uint32_t{syndrome} << 24 | (msn & kMask24)); }

// There is a code for each power of two, and one halfway to the next.
uint8_t CreditCode(uint64_t receives) {
  if (receives < 2) return receives;
  receives = std::min<uint64_t>(receives, kCredits[std::size(kCredits) - 1]);
  const unsigned exponent = std::bit_width(receives) - 1;
  return 2 * exponent + (receives >> (exponent - 1) & 1);
}

uint32_t CreditsOf(uint8_t code) { return kCredits[code]; }

Duration RnrDelayOf(uint8_t code) {
  // The delays are the credit counts, in steps of 10 us, with the longest moved to code 0.
  const uint32_t steps = code == 0 ? 65536 : code == 31 ? 49152 : kCredits[code];
  return steps * std::chrono::microseconds(10);
}

Duration AckTimeoutOf(uint8_t timeout) { return Duration(int64_t{4096} << timeout); }

bool ParsePacket(Bytes bytes, Packet& packet) {
  if (bytes.size() < kBthBytes + kIcrcBytes || bytes.size() % 4 != 0) return false;
  const auto transport = static_cast<Transport>(bytes[0] & 0xe0);
  const auto opcode = static_cast<Opcode>(bytes[0] & 0x1f);
  if (!IsKnown(transport, opcode) || (bytes[1] & 0x0f) != 0) return false;

  const bool vendor = transport == Transport::kVendor;
  Header& header = packet.header;
  header.transport = transport;
  header.opcode = opcode;
  header.solicited = bytes[1] & 0x80;
  header.migration_request = bytes[1] & 0x40;
  header.pkey = Load16(&bytes[2]);
  header.fecn = bytes[4] & 0x80;
  header.becn = bytes[4] & 0x40;
  header.opfn = bytes[4] & 0x01;
  header.destination = Qpn{Load32(&bytes[4]) & kMask24};
  header.ack_request = bytes[8] & 0x80;
  header.psn = Load32(&bytes[8]) & (vendor ? 0x7fffffff : kMask24);

  const size_t header_bytes = SizeOf(header);
  const size_t framing = header_bytes + (bytes[1] >> 4 & 3) + kIcrcBytes;
  if (bytes.size() < framing) return false;
  if (!vendor) LoadExtensionHeaders(&bytes[kBthBytes], header);
  packet.payload = bytes.subspan(header_bytes, bytes.size() - framing);
  return true;
}

std::optional<Packet> ParsePacket(Bytes bytes) {
  std::optional<Packet> packet(std::in_place);
  if (!ParsePacket(bytes, *packet)) packet.reset();
  return packet;
}

size_t WriteHeader(const Header& header, size_t payload_bytes, uint8_t* to) {
  to[0] = Raw(header.transport) | Raw(header.opcode);
  to[1] = header.solicited << 7 | header.migration_request << 6 | PadFor(payload_bytes) << 4;
  Store16(to + 2, header.pkey);
  const uint32_t flags = header.fecn << 7 | header.becn << 6 | header.opfn;
  Store32(to + 4, flags << 24 | (Raw(header.destination) & kMask24));
  Store32(to + 8, uint32_t{header.ack_request} << 31 | header.psn);
  if (header.transport != Transport::kVendor) StoreExtensionHeaders(header, to + kBthBytes);
  return SizeOf(header);
}

}  // namespace softrvt::rvt
