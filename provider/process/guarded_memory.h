// The user's memory. The kernel pins nothing, so a page can vanish while it is registered.
#pragma once

#include <unordered_map>

#include "provider/process/mappings.h"
#include "provider/process/pinned_pages.h"
#include "rvt/host.h"

namespace softrvt::provider {

// Fails an access to a page that has been unmapped or replaced since its region was registered, and
// turns SIGSEGV and SIGBUS inside an access into its failure too.
class GuardedMemory final : public rvt::UserMemory {
 public:
  // Puts the guard in front of the program's handlers, which still get every other fault. An access
  // does so again if the shim has seen the program install one since.
  static void InstallGuard();

  void Pin(rvt::MrId mr, uint64_t address, uint64_t length) override;
  void Unpin(rvt::MrId mr) override { pins_.erase(mr); }
  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  size_t ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;

 private:
  bool IsIntact(rvt::MrId mr, uint64_t address, uint64_t length) const;

  std::unordered_map<rvt::MrId, PinnedPages> pins_;
};

}  // namespace softrvt::provider
