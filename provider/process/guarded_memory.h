// The user's memory. Nothing is pinned, so a page can vanish while it is registered.
#pragma once

#include "rvt/host.h"

namespace softrvt::provider {

// Turns SIGSEGV and SIGBUS inside an access into its failure.
class GuardedMemory final : public rvt::UserMemory {
 public:
  // Puts the guard in front of the program's handlers, which still get every other fault. An access
  // does so again if the shim has seen the program install one since.
  static void InstallGuard();

  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  size_t ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;
};

// Whether the whole range is mapped with these rights, as pinning it would require.
bool IsAccessible(uint64_t address, uint64_t length, bool writable);

}  // namespace softrvt::provider
