// The packets of TID RDMA and the OPFN word. docs/protocol/tid-rdma.md gives their layout.
#pragma once

#include <optional>

#include "rvt/wire/header.h"

namespace softrvt::tid {

inline constexpr size_t kHeaderBytes = 36;
inline constexpr uint8_t kQpPrefix = 0x80;  // QPNs 0x800000..0x80ffff are never allocated
inline constexpr uint8_t kJkey = 32;
inline constexpr uint64_t kOpfnAddress = ~uint64_t{0};

// With rvt::Transport::kVendor these make 0xe0 to 0xe7.
enum class Opcode : uint8_t {
  kWriteRequest,
  kWriteResponse,
  kWriteData,
  kWriteDataLast,
  kReadRequest,
  kReadResponse,
  kResync,
  kAck,
};
const char* Name(Opcode opcode);  // "TID_WRITE_REQ"

// Twenty bits that count up and skip 0xfffff (TID-25).
class Generation {
 public:
  constexpr Generation() = default;
  constexpr explicit Generation(uint32_t value) : value_(value & 0xfffff) {}

  constexpr uint32_t value() const { return value_; }
  constexpr Generation Next() const { return Generation(value_ == 0xffffe ? 0 : value_ + 1); }
  constexpr Generation Previous() const { return Generation(value_ == 0 ? 0xffffe : value_ - 1); }
  constexpr bool IsBefore(Generation other) const {
    return static_cast<int32_t>((value_ - other.value_) << 12) < 0;
  }
  friend constexpr bool operator==(Generation, Generation) = default;

 private:
  uint32_t value_ = 0;
};

// A generation and a sequence number within it (TID-24). Packets are only ever counted within one
// generation, so there is no ordering.
class FlowPsn {
 public:
  static constexpr uint32_t kResyncSequence = 2047;

  constexpr FlowPsn() = default;
  constexpr explicit FlowPsn(uint32_t wire) : wire_(wire & 0x7fffffff) {}
  constexpr FlowPsn(Generation generation, uint32_t sequence)
      : wire_(generation.value() << 11 | sequence) {}
  // The PSN of a RESYNC that asks for `generation`.
  static constexpr FlowPsn JustBefore(Generation generation) {
    return FlowPsn((generation.value() << 11) - 1);
  }

  constexpr uint32_t wire() const { return wire_; }
  constexpr Generation generation() const { return Generation(wire_ >> 11); }
  constexpr uint32_t sequence() const { return wire_ & kResyncSequence; }
  constexpr FlowPsn operator+(uint32_t packets) const { return FlowPsn(wire_ + packets); }
  friend constexpr bool operator==(FlowPsn, FlowPsn) = default;

 private:
  uint32_t wire_ = 0;
};

// Where a data packet goes: a TID entry, and a byte offset into the pages that it maps.
struct Placement {
  uint16_t tid = 0;
  uint8_t control = 0;
  uint32_t offset = 0;
  friend bool operator==(const Placement&, const Placement&) = default;
};

// The BTH fields that TID RDMA uses, and its own header. The opcode says which are on the wire.
struct Header {
  Opcode opcode = Opcode::kAck;
  bool ack_request = false;
  rvt::Qpn destination{};  // a KDETH QP (TID-18)
  uint32_t psn = 0;        // an IB PSN or a flow PSN

  uint8_t version = 1;
  bool suppress_header = false;
  bool interrupt = false;
  Placement placement;
  uint8_t jkey = kJkey;

  rvt::Reth reth;
  rvt::Aeth aeth;
  FlowPsn flow_psn;
  uint32_t verbs_psn = 0;
  rvt::Qpn flow_qp{};
  rvt::Qpn verbs_qp{};
  friend bool operator==(const Header&, const Header&) = default;
};

struct Packet {
  Header header;
  rvt::Bytes payload;  // data, or a TID list
};

// These take what rvt::ParsePacket made of a vendor opcode, and are empty if it is no TID packet.
std::optional<rvt::Qpn> VerbsQpOf(const rvt::Packet& packet);
std::optional<Packet> ParsePacket(const rvt::Packet& packet);

rvt::Header BthOf(const Header& header);
void WriteHeader(const Header& header, uint8_t* to);  // the kHeaderBytes after the BTH

// Rewrites, in a framed data packet, what differs from one packet of a segment to the next.
void Readdress(const Header& header, rvt::MutableBytes packet);

// One side's parameters, as OPFN exchanges them.
struct Parameters {
  uint8_t context = 0;
  uint8_t qp_prefix = kQpPrefix;
  uint32_t segment_pages = 0;
  uint8_t timeout = 0;
  bool urgent = false;
  uint8_t jkey = kJkey;
  uint8_t max_read = 0;
  uint8_t max_write = 0;

  static constexpr uint64_t kCapabilityMask = 0xf;
  // Empty for a refusal, another capability, or values that cannot be used (TID-06, TID-07).
  static std::optional<Parameters> Decode(uint64_t word);
  uint64_t Encode() const;
  friend bool operator==(const Parameters&, const Parameters&) = default;
};

}  // namespace softrvt::tid
