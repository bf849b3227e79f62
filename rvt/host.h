// What the engine needs from its driver. No method may call back into the engine.
#pragma once

#include "rvt/verbs.h"
#include "rvt/wire/crc32.h"

namespace softrvt::rvt {

// The only way to the program's memory. The engine holds a reference to `mr` during each call,
// except that MrId{0} stands for inline data being posted. False means the memory is not there.
class UserMemory {
 public:
  virtual ~UserMemory() = default;

  // A region has been registered over these bytes, or has been deregistered.
  virtual void Pin(MrId, uint64_t /*address*/, uint64_t /*length*/) {}
  virtual void Unpin(MrId) {}

  virtual bool ReadMemory(MrId mr, uint64_t address, MutableBytes into) = 0;
  virtual bool WriteMemory(MrId mr, uint64_t address, Bytes from) = 0;  // last 8 bytes last (RC-50)
  // Fills the slots in turn, from `address` on, and returns how many it could. A host may override
  // it to copy and sum in one pass.
  virtual size_t ReadMemoryWithCrc(MrId mr, uint64_t address, std::span<CrcSlot> slots) {
    for (size_t i = 0; i < slots.size(); address += slots[i++].bytes.size()) {
      if (!ReadMemory(mr, address, slots[i].bytes)) return i;
      slots[i].crc = Crc32(slots[i].crc, slots[i].bytes);
    }
    return slots.size();
  }

  // Atomically applies kCompareSwap, kFetchAdd or kAtomicWrite to an aligned 64-bit word.
  // Returns the value before.
  virtual std::optional<uint64_t> UpdateWord(MrId mr, uint64_t address, Operation operation,
                                             uint64_t swap_or_add, uint64_t compare) = 0;
};

class Host : public UserMemory {
 public:
  // `owner` is what the CQ, QP or SRQ was created with.
  virtual void OnCompletionEvent(void* owner) = 0;
  virtual void OnAsyncEvent(AsyncEvent event, void* owner) = 0;

  // For keys and connection identifiers.
  virtual uint64_t Random() = 0;

  // The GID that stands in a UD receive's GRH for an address that carried the packet.
  virtual IpAddress GidOf(const IpAddress& carrier) { return carrier; }

  // The UD QPs that take what is sent to a multicast address.
  virtual std::span<const Qpn> MembersOf(const IpAddress& /*group*/) { return {}; }
};

}  // namespace softrvt::rvt
