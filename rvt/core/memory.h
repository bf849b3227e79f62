// Memory regions and windows, their keys, and the references that keep them registered.
#pragma once

#include <utility>

#include "rvt/base/table.h"
#include "rvt/core/environment.h"

namespace softrvt::rvt {

class Memory;
class MrRef;

struct Region {
  Memory& memory;
  MrId id{};
  Key key{};
  bool is_null = false;
  MrRef* references = nullptr;  // a list, from which deregistration learns who uses the region
  uint32_t bound_windows = 0;
};

// Who asks for memory.
struct Claimant {
  Qpn qpn{};
  Pd pd{};
  Holder holder = Holder::kSendRequest;
  WorkId work;
  uint64_t wr_id = 0;
  bool duplicate = false;  // a stale packet may name a stale key through no fault of the program
};

// A checked range of registered memory, and the reference that keeps its region registered.
class MrRef {
 public:
  MrRef() = default;
  MrRef(MrRef&& other) noexcept { *this = std::move(other); }
  MrRef& operator=(MrRef&& other) noexcept {
    Release();
    if (other.region_ != nullptr) Link(other.Unlink());
    length_ = std::exchange(other.length_, 0);
    address_ = other.address_;
    identity_ = other.identity_;
    return *this;
  }
  ~MrRef() { Release(); }

  uint32_t length() const { return length_; }
  bool holds(MrId mr) const { return region_ != nullptr && identity_.mr == mr; }
  Qpn qpn() const { return identity_.qpn; }
  const MrRef* next() const { return next_; }  // to the same region

  // Afterwards the range is empty, and a second call does nothing (RC-90).
  void Release() {
    if (region_ != nullptr) Drop();
    length_ = 0;
  }

  // For mutants: the two ways to get a reference wrong.
  void ReleaseButKeepRange() {
    if (region_ != nullptr) Drop();
  }
  void Leak() {
    if (region_ != nullptr) Unlink();
  }

 private:
  friend class Memory;

  void Link(Region& region);
  Region& Unlink();
  void Drop();
  bool is_null() const { return region_ != nullptr && region_->is_null; }

  Region* region_ = nullptr;
  MrRef* next_ = nullptr;
  MrRef** pointer_to_this_ = nullptr;  // in the region, or in the reference before
  uint64_t address_ = 0;               // as the host knows it
  uint32_t length_ = 0;
  ReferenceChange identity_;
};

class Memory {
 public:
  explicit Memory(Environment& environment) : environment_(environment) {}

  Key Register(const MrAttributes& attributes, Key preferred);
  // Deregistration has two steps, and between them the references must go (RC-91).
  Status Withdraw(Key key, const Region*& region);
  Status Deregister(Key key);

  Key AllocateWindow(Pd pd, WindowType type);
  Status DeallocateWindow(Key key);
  bool Bind(const Claimant& by, const WindowBinding& binding);
  // Only a type 2 window that `by` has bound (RC-70). Returns the status for a local invalidate.
  WcStatus Invalidate(const Claimant& by, Key key);

  // Checks a key (RC-48) and takes a reference. An empty range needs no key and takes none.
  bool Reference(const Claimant& by, const Sge& range, Access needed, MrRef& reference);

  // Every access goes through these. They fail outside the range, and where the host cannot reach
  // the memory. A `crc` that is not null is continued over what is read.
  bool Read(const MrRef& from, uint32_t offset, MutableBytes into, uint32_t* crc);
  // Fills one or more slots of one size in turn, and returns how many it could.
  size_t Read(const MrRef& from, uint32_t offset, std::span<CrcSlot> slots);
  bool Write(const MrRef& to, uint32_t offset, Bytes from);
  std::optional<uint64_t> UpdateWord(const MrRef& word, Operation operation, uint64_t swap_or_add,
                                     uint64_t compare);

  uint64_t references() const { return references_; }

 private:
  friend class MrRef;

  // What a key opens. A region's own grant covers all of it.
  struct Grant {
    Key key{};
    Pd pd{};
    bool valid = false;
    std::optional<WindowType> window;
    std::optional<Qpn> only_for;  // a type 2 window serves the QP that bound it
    uint64_t iova = 0;
    uint64_t length = 0;
    uint64_t address = 0;
    Access access = 0;
    Region* region = nullptr;
    std::unique_ptr<Region> owned_region;
  };

  Grant& NewGrant(Pd pd, Key preferred = {});
  Grant* FindByIndex(Key key);
  Grant* FindValid(const Claimant& by, Key key, const Sge& range);
  void Unbind(Grant& window, Qpn by);
  bool Covers(const Grant& grant, uint64_t iova, uint64_t length) const;
  const char* WhyDenied(const Grant& grant, const Claimant& by, const Sge& range,
                        Access needed) const;
  const char* WhyUnbindable(const Grant& window, const Grant* target, const Claimant& by,
                            const WindowBinding& binding) const;
  [[gnu::cold]] void ReportKey(ProblemKind kind, const Claimant& by, const Sge& range,
                               const char* why) const;
  [[gnu::cold]] bool ReportFault(const MrRef& reference, uint32_t offset, size_t length) const;

  Environment& environment_;
  Table<uint32_t, Grant> grants_;  // by the key's index
  uint32_t registrations_ = 0;
  uint64_t references_ = 0;
  uint64_t reference_serials_ = 0;
};

}  // namespace softrvt::rvt
