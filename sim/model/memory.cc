#include "sim/model/memory.h"

#include <cstring>
#include <utility>

#include "sim/model/effects.h"

namespace softrvt::sim {
namespace {

using Role = Region::Role;

constexpr uint64_t kPageBytes = 4096;
// Every MR has an iova other than its address, so that mixing up the two shows.
constexpr uint64_t kAddressOverIova = uint64_t{0x7f} << 48;

std::string Describe(const Region& region) {
  static constexpr const char* kRoles[] = {"a send buffer", "a READ's or atomic's buffer",
                                           "a receive buffer", "the target memory"};
  return kRoles[rvt::Raw(region.role)] + (" of " + region.owner->Describe());
}

}  // namespace

void Memory::Place(Region& region, std::span<const uint32_t> sizes, uint32_t skew) {
  region.length = 0;
  region.sges.reserve(sizes.size());
  for (const uint32_t size : sizes) {
    region.sges.push_back({next_iova_ + skew, size});
    region.length += size;
    next_iova_ += ((skew + size) / kPageBytes + 2) * kPageBytes;
  }
  region.lent = true;
}

void Memory::Register(rvt::Engine& engine, Region& region, rvt::Access access, bool mr_per_sge) {
  region.access = access;
  const size_t step = mr_per_sge ? 1 : region.sges.size();
  for (size_t i = 0; i < region.sges.size(); i += step) {
    RegisterSges(engine, region, std::span(region.sges).subspan(i, step), rvt::Key{});
  }
}

void Memory::RegisterSges(rvt::Engine& engine, Region& region, std::span<rvt::Sge> sges,
                          rvt::Key key) {
  const uint64_t iova = sges.front().address;
  const uint64_t length = sges.back().address + sges.back().length - iova;
  key = engine.RegisterMemory({kPd, iova + kAddressOverIova, length, iova, region.access}, key);
  mrs_.back() = {&region, key, iova, length};
  region.mrs.push_back(static_cast<rvt::MrId>(mrs_.size() - 1));
  for (rvt::Sge& sge : sges) sge.lkey = key;
}

void Memory::Deregister(rvt::Engine& engine, Region& region) {
  for (const rvt::MrId id : std::exchange(region.mrs, {})) {
    CheckFreed(engine.DeregisterMemory(Find(id)->key), *Find(id));
  }
}

void Memory::Reregister(rvt::Engine& engine, Region& region) {
  if (region.mrs.empty()) return;
  const rvt::Key key = region.sges.front().lkey;
  const rvt::Status status = engine.DeregisterMemory(key);
  if (status == rvt::Status::kBusy) return;
  CheckFreed(status, *Find(std::exchange(region.mrs, {}).front()));
  RegisterSges(engine, region, region.sges, key);
  if (region.sges.front().lkey == key) return;
  ledger_.Violate(Invariant::kMemory, Describe(region) + " lost its key");
}

void Memory::CheckFreed(rvt::Status status, Mr& mr) {
  mr.key = {};
  if (status == rvt::Status::kOk && mr.references == 0) return;
  ledger_.Violate(Invariant::kNoLeak, Describe(*mr.region) + " could not be freed: " +
                                          std::to_string(mr.references) + " references remain");
}

void Memory::OnRegistered(rvt::MrId mr) { mrs_.resize(rvt::Raw(mr) + 1); }

void Memory::OnReference(const rvt::ReferenceChange& change) {
  Mr* mr = Find(change.mr);
  if (!mr) return ledger_.Violate(Invariant::kMemory, "a reference to an MR that never was");
  mr->references += change.taken ? 1 : -1;
  mr->region->references += change.taken ? 1 : -1;
  if (mr->references < 0) {
    ledger_.Violate(Invariant::kMemory,
                    "a reference to " + Describe(*mr->region) + " was dropped twice");
  }
}

Memory::Mr* Memory::Find(rvt::MrId mr) {
  return mr != rvt::MrId{} && rvt::Raw(mr) < mrs_.size() ? &mrs_[rvt::Raw(mr)] : nullptr;
}

std::optional<Memory::Spot> Memory::Admit(rvt::MrId mr, uint64_t address, size_t size,
                                          bool writing) {
  const Mr* through = Find(mr);
  Region* region = through ? through->region : mr == rvt::MrId{} ? inline_ : nullptr;
  if (!region) {
    ledger_.Violate(Invariant::kMemory,
                    "an access to memory that is neither registered nor inline");
    return std::nullopt;
  }
  const uint64_t iova = through ? address - kAddressOverIova : address;
  const auto offset = region->OffsetOf(iova, size);
  const char* wrong = nullptr;
  if (through && through->key == rvt::Key{}) {
    wrong = " after its deregistration";
  } else if (through && through->references == 0) {
    wrong = " without an MR reference";
  } else if (!region->lent) {
    wrong = " after its completion";
  } else if (!offset || (through && iova - through->iova >= through->length)) {
    wrong = " out of bounds";
  } else if (region->role != Role::kTarget && writing == (region->role == Role::kSource)) {
    wrong = ", which is not what it is for";
  } else {
    return Spot{region, *offset};
  }
  ledger_.Violate(Invariant::kMemory,
                  (writing ? "a write to " : "a read of ") + Describe(*region) + wrong);
  return std::nullopt;
}

bool Memory::Read(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) {
  if (into.empty()) return true;
  const std::optional<Spot> spot = Admit(mr, address, into.size(), false);
  if (!spot) return false;
  if (spot->region->role == Role::kSource) {
    FillPattern(spot->region->pattern, spot->offset, into);
  } else {
    std::memcpy(into.data(), &spot->region->bytes[spot->offset], into.size());
  }
  return true;
}

bool Memory::Write(rvt::MrId mr, uint64_t address, rvt::Bytes from) {
  if (from.empty()) return true;
  const std::optional<Spot> spot = Admit(mr, address, from.size(), true);
  if (!spot) return false;
  Region& region = *spot->region;
  if (region.role == Role::kTarget) CheckTargetWrite(ledger_, *region.owner, spot->offset, from);
  region.bytes.resize(region.length);
  std::memcpy(&region.bytes[spot->offset], from.data(), from.size());
  region.bytes_written += from.size();
  if (region.role == Role::kTarget) NoteTargetChanged(*region.owner);
  if (region.role == Role::kLanding) region.owner->advanced_at = ledger_.now();
  if (region.role == Role::kTarget || region.bytes_written <= region.length) ledger_.NoteProgress();
  return true;
}

std::optional<uint64_t> Memory::Update(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                       uint64_t operand, uint64_t compare) {
  const std::optional<Spot> spot = Admit(mr, address, sizeof(uint64_t), true);
  if (!spot) return std::nullopt;
  Region& region = *spot->region;
  if (region.role != Role::kTarget) {
    ledger_.Violate(Invariant::kMemory, "an atomic operation on " + Describe(region));
    return std::nullopt;
  }
  WordUpdate update{operation, operand, compare, 0, operand};
  std::memcpy(&update.before, &region.bytes[spot->offset], sizeof(uint64_t));
  if (operation == rvt::Operation::kFetchAdd) update.after += update.before;
  if (operation == rvt::Operation::kCompareSwap && update.before != compare) {
    update.after = update.before;
  }
  CheckTargetUpdate(ledger_, *region.owner, spot->offset, update);
  std::memcpy(&region.bytes[spot->offset], &update.after, sizeof(uint64_t));
  NoteTargetChanged(*region.owner);
  return update.before;
}

}  // namespace softrvt::sim
