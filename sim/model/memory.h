// One host's memory, as the engine reaches it through rvt::Host. Every access is checked.
#pragma once

#include "rvt/engine.h"
#include "sim/model/ledger.h"

namespace softrvt::sim {

inline constexpr rvt::Pd kPd{1};

class Memory {
 public:
  explicit Memory(Ledger& ledger) : ledger_(ledger) {}

  // Gives the region addresses: each SGE starts `skew` bytes into a page of its own.
  void Place(Region& region, std::span<const uint32_t> sizes, uint32_t skew);
  void Register(rvt::Engine& engine, Region& region, rvt::Access access, bool mr_per_sge = false);
  void Deregister(rvt::Engine& engine, Region& region);
  void Reregister(rvt::Engine& engine, Region& region);  // unless a window is bound to it
  void SetInline(Region* region) { inline_ = region; }   // for the time of one post

  bool Read(rvt::MrId mr, uint64_t address, rvt::MutableBytes into);
  bool Write(rvt::MrId mr, uint64_t address, rvt::Bytes from);
  std::optional<uint64_t> Update(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                 uint64_t operand, uint64_t compare);

  void OnRegistered(rvt::MrId mr);
  void OnReference(const rvt::ReferenceChange& change);

 private:
  struct Spot {
    Region* region;
    uint64_t offset;
  };

  struct Mr {
    Region* region = nullptr;
    rvt::Key key{};  // 0 once it is deregistered
    uint64_t iova = 0;
    uint64_t length = 0;
    int references = 0;
  };

  void RegisterSges(rvt::Engine& engine, Region& region, std::span<rvt::Sge> sges, rvt::Key key);
  void CheckFreed(rvt::Status status, Mr& mr);
  Mr* Find(rvt::MrId mr);
  std::optional<Spot> Admit(rvt::MrId mr, uint64_t address, size_t size, bool writing);

  Ledger& ledger_;
  std::vector<Mr> mrs_;  // by MrId
  Region* inline_ = nullptr;
  uint64_t next_iova_ = uint64_t{1} << 32;
};

}  // namespace softrvt::sim
