// A copy of the bytes that the device owns, to tell the program's changes from the device's.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

#include "check/live/range.h"
#include "rvt/host.h"

namespace softrvt::check {

// Why the device owns a range: to send from it, or to fill it.
enum class Role : uint8_t { kSource, kSink };

// Ranges may overlap freely. Each byte is copied once, however many requests hold it.
class Shadow {
 public:
  enum class Damage : uint8_t { kChanged, kUnmapped };
  // Told once of each change, for each role that held the bytes. It must not call the Shadow.
  using Listener = std::function<void(Damage, Role, Range)>;

  Shadow(rvt::UserMemory& memory, Listener listener)
      : memory_(memory), listener_(std::move(listener)) {}

  // First reports any change to bytes that were held already, which is not the newcomer's affair.
  void Hold(Range range, Role role);
  // Looks for changes in the bytes that Release would leave with no holder in this role. The
  // others can wait for their last holder.
  void VerifyBeforeRelease(Range range, Role role);
  void Release(Range range, Role role);

  bool HoldsAny(Range range);
  void Verify(Range range);
  void DeviceRead(uint64_t address, rvt::Bytes bytes);
  void DeviceWrote(uint64_t address, rvt::Bytes bytes);
  void DeviceChanged(Range range);  // to contents unknown

  size_t pieces() const { return pieces_.size(); }

 private:
  static constexpr size_t kPage = 4096;
  static constexpr size_t kChunk = 2 * kPage;  // small enough to stay in the L1 cache

  // A run of bytes with the same holders. Pieces cut from one range share its allocation.
  struct Piece {
    uint64_t end = 0;
    std::array<uint32_t, 2> holders{};  // by Role
    std::shared_ptr<uint8_t[]> copy;    // null if the bytes could not be copied
  };
  using Pieces = std::map<uint64_t, Piece>;

  template <typename Visit>
  void ForEachCopy(Range range, Visit visit);
  Pieces::iterator FirstEndingAfter(uint64_t address);
  Pieces::iterator SplitAt(uint64_t address);
  void JoinAt(uint64_t address);
  Piece Copy(Range range);
  void Verify(Piece& piece, Range range, uint8_t* copy);
  void Tell(Damage damage, const Piece& piece, Range range);

  rvt::UserMemory& memory_;
  Listener listener_;
  Pieces pieces_;  // by first address; disjoint
  std::array<uint8_t, kPage + kChunk> scratch_{};
};

}  // namespace softrvt::check
