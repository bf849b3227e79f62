// The InfiniBand transport headers. docs/protocol/rc.md gives their layout.
#pragma once

#include <optional>

#include "rvt/types.h"

namespace softrvt::rvt {

inline constexpr size_t kPsnOffset = 8;  // of the BTH's last word
inline constexpr size_t kBthBytes = 12;
inline constexpr size_t kIcrcBytes = 4;
inline constexpr uint16_t kDefaultPkey = 0xffff;
inline constexpr uint32_t kMask24 = 0xffffff;

// The top three bits of an opcode.
enum class Transport : uint8_t { kRc = 0x00, kUc = 0x20, kUd = 0x60, kXrc = 0xa0, kVendor = 0xe0 };

// The other five, for the standard transports.
enum class Opcode : uint8_t {
  kSendFirst = 0x00,
  kSendMiddle = 0x01,
  kSendLast = 0x02,
  kSendLastWithImmediate = 0x03,
  kSendOnly = 0x04,
  kSendOnlyWithImmediate = 0x05,
  kWriteFirst = 0x06,
  kWriteMiddle = 0x07,
  kWriteLast = 0x08,
  kWriteLastWithImmediate = 0x09,
  kWriteOnly = 0x0a,
  kWriteOnlyWithImmediate = 0x0b,
  kReadRequest = 0x0c,
  kReadResponseFirst = 0x0d,
  kReadResponseMiddle = 0x0e,
  kReadResponseLast = 0x0f,
  kReadResponseOnly = 0x10,
  kAck = 0x11,
  kAtomicAck = 0x12,
  kCompareSwap = 0x13,
  kFetchAdd = 0x14,
  kSendLastWithInvalidate = 0x16,
  kSendOnlyWithInvalidate = 0x17,
  kAtomicWrite = 0x1d,
};

enum class Family : uint8_t { kUnknown, kSend, kWrite, kRead, kAtomic, kResponse };

struct OpcodeInfo {
  const char* name = nullptr;  // "WRITE_FIRST"
  Family family = Family::kUnknown;
  bool first : 1 = false;
  bool last : 1 = false;
  bool payload : 1 = false;
  bool reth : 1 = false;
  bool atomic_eth : 1 = false;
  bool aeth : 1 = false;
  bool atomic_ack_eth : 1 = false;
  bool immediate : 1 = false;
  bool ieth : 1 = false;
  uint8_t extension_bytes = 0;  // of all those headers
};
extern const std::array<OpcodeInfo, 32> kOpcodes;

struct Reth {
  uint64_t address = 0;
  Key rkey{};
  uint32_t length = 0;

  static Reth Load(const uint8_t* from);
  void Store(uint8_t* to) const;
  friend bool operator==(const Reth&, const Reth&) = default;
};

enum class NakCode : uint8_t { kSequence = 0x60, kInvalidRequest, kAccess, kOperational };

struct Aeth {
  static constexpr uint8_t kNoCreditInformation = 31;

  uint8_t syndrome = 0;
  uint32_t msn = 0;

  bool is_ack() const { return syndrome < 0x20; }
  bool is_rnr_nak() const { return syndrome >> 5 == 1; }
  bool is_nak() const { return syndrome >= 0x60 && syndrome <= 0x63; }
  uint8_t code() const { return syndrome & 0x1f; }  // of the credits or the RNR delay

  static constexpr uint8_t RnrSyndrome(uint8_t timer_code) { return 0x20 | timer_code; }
  static Aeth Load(const uint8_t* from);
  void Store(uint8_t* to) const;
  friend bool operator==(const Aeth&, const Aeth&) = default;
};

uint8_t CreditCode(uint64_t receives);  // the largest code that promises no more than there are
uint32_t CreditsOf(uint8_t code);       // for codes up to 30
Duration RnrDelayOf(uint8_t code);
Duration AckTimeoutOf(uint8_t timeout);

// The BTH and every extension header. The opcode says which of them are on the wire.
struct Header {
  Transport transport = Transport::kRc;
  Opcode opcode = Opcode::kSendOnly;
  bool solicited = false;
  bool migration_request = false;
  bool fecn = false;
  bool becn = false;
  bool opfn = false;  // TID-01
  bool ack_request = false;
  bool without_grh = false;  // in the DETH's reserved byte, on an InfiniBand link layer
  uint16_t pkey = kDefaultPkey;
  Qpn destination{};
  uint32_t psn = 0;  // 24 bits; 31 with a vendor opcode

  uint32_t immediate = 0;  // ImmDt or IETH
  uint32_t qkey = 0;       // DETH, on UD; or the XRCETH, which has the same place
  Qpn source{};
  Reth reth;  // an AtomicETH uses its address and key
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  Aeth aeth;
  uint64_t original = 0;  // AtomicAckETH

  const OpcodeInfo& info() const { return kOpcodes[Raw(opcode)]; }  // not for vendor opcodes
  bool has_xrceth() const {
    return transport == Transport::kXrc && info().family != Family::kResponse;
  }
  Srqn srq() const { return Srqn{qkey & kMask24}; }
  void set_srq(Srqn srq) { qkey = Raw(srq); }
  friend bool operator==(const Header&, const Header&) = default;
};

struct Packet {
  Header header;
  Bytes payload;  // without the pad; with a vendor opcode, all that follows the BTH
};

// Takes a whole UDP payload, and does not check the ICRC. Empty if it is malformed.
std::optional<Packet> ParsePacket(Bytes bytes);
bool ParsePacket(Bytes bytes, Packet& packet);  // into one whose header is still blank

// Writes the headers of a packet with this much payload, and returns their size.
size_t WriteHeader(const Header& header, size_t payload_bytes, uint8_t* to);

constexpr size_t PadFor(size_t payload_bytes) { return -payload_bytes & 3; }

}  // namespace softrvt::rvt
