// The memory that a case registers, on either kind of target.
#pragma once

#include <optional>
#include <span>

#include "conformance/target/message.h"

namespace softrvt::conformance {

// All data in a case comes from one endless pseudo-random stream, so a script names bytes by their
// position. A region starts out as the stream from 0; the peer's data is from kPeerStream on.
inline constexpr uint64_t kPeerStream = uint64_t{1} << 40;
void FillFromStream(uint64_t position, std::span<uint8_t> bytes);

class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  uint8_t* Allocate(uint64_t length);                      // page-aligned; throws TargetError
  uint8_t* Find(uint64_t address, uint64_t length) const;  // null unless it lies in one allocation

  // Serves fill, compare, store and load. Empty for any other call.
  std::optional<Message> Serve(const Message& call);

 private:
  std::vector<std::span<uint8_t>> allocations_;
};

}  // namespace softrvt::conformance
