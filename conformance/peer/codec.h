// The scripted peer's own reading of the packet layouts in docs/protocol/. It must not use the
// engine's: a mistake made in both places would go unseen.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace softrvt::conformance {

using Buffer = std::vector<uint8_t>;

// Some bits of the 4 or 8 bytes at `offset` from the start of the BTH.
struct Field {
  std::string name;
  size_t offset = 0;
  int bits = 32;
  int shift = 0;
  bool little_endian = false;

  uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
};

struct Layout {
  // Whose numbers the IB PSNs are: the sender's in a request, the receiver's in a response.
  enum Role { kRequest, kResponse };
  enum Payload { kNothing, kData, kTidList };

  std::string name;
  uint8_t opcode = 0;
  Role role = kRequest;
  Payload payload = kNothing;
  size_t header_bytes = 0;
  std::vector<Field> fields;
  int aeth_kind = 0;  // the syndrome's top three bits, which tell an ACK from a NAK

  bool is_tid() const { return opcode >= 0xe0; }
  const Field* Find(const std::string& field) const;
};

const Layout* FindLayout(const std::string& name);

struct Packet {
  const Layout* layout = nullptr;
  std::map<std::string, uint64_t> fields;  // one that is absent is 0
  Buffer payload;
};

struct MalformedPacket : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Both work on a whole UDP payload, and leave its last four bytes, the ICRC, to icrc.h.
Buffer Encode(const Packet& packet, bool set_reserved_bits = false);
Packet Decode(std::span<const uint8_t> bytes);  // throws MalformedPacket

struct TidEntry {
  uint32_t index = 0;
  uint32_t control = 0;
  uint32_t pages = 0;
  friend bool operator==(const TidEntry&, const TidEntry&) = default;
};

Buffer EncodeTidList(const std::vector<TidEntry>& entries);
std::vector<TidEntry> DecodeTidList(std::span<const uint8_t> bytes);

}  // namespace softrvt::conformance
