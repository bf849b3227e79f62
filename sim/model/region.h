#pragma once

#include <optional>
#include <vector>

#include "rvt/verbs.h"

namespace softrvt::sim {

struct End;

// The bytes of a message, which follow from its number and so need no storage.
void FillPattern(uint64_t pattern, uint64_t offset, rvt::MutableBytes into);
// The index of the first byte that differs, if any does.
std::optional<size_t> FindMismatch(uint64_t pattern, uint64_t offset, rvt::Bytes bytes);

// A request's buffer, or the memory that a peer's requests reach. Only what its SGEs cover
// exists, and `bytes` holds that end to end.
struct Region {
  enum class Role : uint8_t { kSource, kLanding, kReceive, kTarget };

  Role role = Role::kSource;
  std::vector<rvt::Sge> sges;
  uint64_t length = 0;
  uint64_t pattern = 0;        // of a source
  std::vector<uint8_t> bytes;  // of the others, from the first write
  uint64_t bytes_written = 0;
  End* owner = nullptr;

  std::vector<rvt::MrId> mrs;  // while it is registered: one for all SGEs, or one for each
  rvt::Access access = 0;
  int references = 0;  // to all of them
  bool lent = false;   // to the engine: from the post to the completion

  // Where this range of addresses lies in `bytes`. Empty unless one SGE holds all of it.
  std::optional<uint64_t> OffsetOf(uint64_t iova, uint64_t size) const;
};

}  // namespace softrvt::sim
