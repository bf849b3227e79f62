#include "rvt/core/memory.h"

#include <algorithm>
#include <cinttypes>

#include "rvt/invariant.h"

namespace softrvt::rvt {
namespace {

constexpr uint32_t kTagMask = 0xff;
constexpr uint32_t kKeyIndexes = 1 << 24;

uint32_t IndexOf(Key key) { return Raw(key) >> 8; }

bool IsRemote(Holder holder) {
  return holder != Holder::kSendRequest && holder != Holder::kReceive;
}

bool Within(const MrRef& reference, uint32_t offset, size_t length) {
  return offset <= reference.length() && length <= reference.length() - offset;
}

}  // namespace

void MrRef::Link(Region& region) {
  SOFTRVT_INVARIANT(region_ == nullptr);
  region_ = &region;
  pointer_to_this_ = &region.references;
  next_ = std::exchange(region.references, this);
  if (next_ != nullptr) next_->pointer_to_this_ = &next_;
}

Region& MrRef::Unlink() {
  SOFTRVT_INVARIANT(*pointer_to_this_ == this);
  *pointer_to_this_ = next_;
  if (next_ != nullptr) next_->pointer_to_this_ = pointer_to_this_;
  return *std::exchange(region_, nullptr);
}

void MrRef::Drop() {
  const Region& region = Unlink();
  SOFTRVT_INVARIANT(region.memory.references_ > 0);
  --region.memory.references_;
  identity_.taken = false;
  region.memory.environment_.events.Emit(Topic::kMemory,
                                         [&](Observer& o) { o.OnReference(identity_); });
}

Memory::Grant& Memory::NewGrant(Pd pd, Key preferred) {
  const uint32_t first = preferred == Key{} ? environment_.host.Random() : Raw(preferred);
  uint32_t index = first >> 8;
  while (index == 0 || grants_.Find(index) != nullptr) index = (index + 1) % kKeyIndexes;
  return grants_.Add(index, {.key = Key{index << 8 | (first & kTagMask)}, .pd = pd});
}

Memory::Grant* Memory::FindByIndex(Key key) { return grants_.Find(IndexOf(key)); }

Memory::Grant* Memory::FindValid(const Claimant& by, Key key, const Sge& range) {
  Grant* grant = FindByIndex(key);
  if (grant != nullptr && grant->key == key && grant->valid) return grant;
  const bool invalidated = grant != nullptr && grant->key == key;
  ReportKey(ProblemKind::kUnknownKey, by, range,
            invalidated ? "has been invalidated, or is not bound" : "names no registered memory");
  return nullptr;
}

Key Memory::Register(const MrAttributes& attributes, Key preferred) {
  Grant& grant = NewGrant(attributes.pd, preferred);
  grant.owned_region = std::make_unique<Region>(
      Region{*this, MrId{++registrations_}, grant.key, attributes.backing == Backing::kNull});
  grant.region = grant.owned_region.get();
  grant.valid = true;
  grant.iova = attributes.access & kZeroBased ? 0 : attributes.iova;
  grant.length = attributes.length;
  grant.address = attributes.address;
  grant.access = attributes.access;
  if (attributes.backing == Backing::kPinned) {
    environment_.host.Pin(grant.region->id, attributes.address, attributes.length);
  }
  environment_.events.Emit(Topic::kMemory, [&](Observer& o) {
    o.OnRegistered(grant.region->id, grant.key, attributes);
  });
  return grant.key;
}

Status Memory::Withdraw(Key key, const Region*& region) {
  Grant* grant = FindByIndex(key);
  if (grant == nullptr || grant->key != key || grant->window) {
    return environment_.events.Refuse(Qpn{}, "key %#x names no memory region", Raw(key));
  }
  if (grant->region->bound_windows > 0) {
    environment_.events.Report({.key = key}, "%u windows are still bound to the region of key %#x",
                               grant->region->bound_windows, Raw(key));
    return Status::kBusy;
  }
  grant->valid = false;
  region = grant->region;
  return Status::kOk;
}

Status Memory::Deregister(Key key) {
  const Region& region = *FindByIndex(key)->region;
  if (region.references != nullptr) return Status::kBusy;
  environment_.events.Emit(Topic::kMemory, [&](Observer& o) { o.OnDeregistered(region.id, key); });
  environment_.host.Unpin(region.id);
  grants_.Erase(IndexOf(key));
  return Status::kOk;
}

Key Memory::AllocateWindow(Pd pd, WindowType type) {
  Grant& grant = NewGrant(pd);
  grant.window = type;
  return grant.key;
}

Status Memory::DeallocateWindow(Key key) {
  Grant* grant = FindByIndex(key);
  if (grant == nullptr || !grant->window) {
    return environment_.events.Refuse(Qpn{}, "key %#x names no memory window", Raw(key));
  }
  Unbind(*grant, Qpn{});
  grants_.Erase(IndexOf(key));
  return Status::kOk;
}

void Memory::Unbind(Grant& window, Qpn by) {
  if (!std::exchange(window.valid, false)) return;
  SOFTRVT_INVARIANT(window.region->bound_windows > 0);
  --std::exchange(window.region, nullptr)->bound_windows;
  environment_.events.Emit(Topic::kMemory,
                           [&](Observer& o) { o.OnKeyInvalidated(window.key, by); });
}

const char* Memory::WhyUnbindable(const Grant& window, const Grant* target, const Claimant& by,
                                  const WindowBinding& binding) const {
  if (window.pd != by.pd) return "belongs to another PD";
  if (window.window == WindowType::k2) {
    if (window.valid) return "is a type 2 window that is bound already";
    if (binding.length == 0) return "is a type 2 window, which cannot be bound to nothing";
  } else if (binding.access & kZeroBased) {
    return "is a type 1 window, which cannot be zero-based";
  }
  if (binding.length == 0) return nullptr;
  if (target == nullptr || target->key != binding.region || !target->valid || target->window) {
    return "cannot be bound: the region's key is not valid";
  }
  if (target->pd != by.pd) return "cannot be bound to a region of another PD";
  if (!(target->access & kBindWindow)) return "cannot be bound to a region without MW_BIND access";
  if (binding.access & (kRemoteWrite | kRemoteAtomic) && !(target->access & kLocalWrite)) {
    return "cannot allow writes to a region without LOCAL_WRITE access";
  }
  return Covers(*target, binding.iova, binding.length) ? nullptr : "would reach outside the region";
}

bool Memory::Bind(const Claimant& by, const WindowBinding& binding) {
  Grant* window = FindByIndex(binding.window);
  const Grant* target = FindByIndex(binding.region);
  const char* why = window != nullptr && window->window
                        ? WhyUnbindable(*window, target, by, binding)
                        : "names no memory window";
  if (why != nullptr) {
    ReportKey(ProblemKind::kKeyDenied, by, {.lkey = binding.window}, why);
    return false;
  }
  Unbind(*window, by.qpn);
  window->key = Key{(Raw(window->key) & ~kTagMask) | (Raw(binding.new_key) & kTagMask)};
  if (binding.length == 0) return true;

  window->valid = true;
  if (window->window == WindowType::k2) window->only_for = by.qpn;
  window->iova = binding.access & kZeroBased ? 0 : binding.iova;
  window->length = binding.length;
  window->address = target->address + (binding.iova - target->iova);
  window->access = binding.access;
  window->region = target->region;
  ++window->region->bound_windows;
  return true;
}

WcStatus Memory::Invalidate(const Claimant& by, Key key) {
  const Sge named{.lkey = key};
  Grant* grant = FindValid(by, key, named);
  if (grant == nullptr) return WcStatus::kLocalProtection;
  const char* why = !grant->window ? "is a region's, and only a type 2 window can be invalidated"
                    : grant->window == WindowType::k1
                        ? "is a type 1 window, which only a bind revokes"
                    : grant->pd != by.pd        ? "belongs to another PD"
                    : grant->only_for != by.qpn ? "is a window bound through another QP"
                                                : nullptr;
  if (why != nullptr) {
    ReportKey(ProblemKind::kKeyDenied, by, named, why);
    return WcStatus::kWindowBind;
  }
  Unbind(*grant, by.qpn);
  return WcStatus::kSuccess;
}

bool Memory::Covers(const Grant& grant, uint64_t iova, uint64_t length) const {
  if (iova < grant.iova) return false;
  if (environment_.Planted(Mutant::kRangeCheckWraps))
    return iova + length <= grant.iova + grant.length;
  return length <= grant.length && iova - grant.iova <= grant.length - length;
}

const char* Memory::WhyDenied(const Grant& grant, const Claimant& by, const Sge& range,
                              Access needed) const {
  if (grant.pd != by.pd) return "belongs to another PD";
  if (grant.window && !IsRemote(by.holder)) return "is a window's, which has no lkey";
  if (grant.only_for && grant.only_for != by.qpn) return "is a window bound through another QP";
  if (needed & ~grant.access) {
    return needed == kLocalWrite    ? "lacks LOCAL_WRITE access"
           : needed == kRemoteWrite ? "lacks REMOTE_WRITE access"
           : needed == kRemoteRead  ? "lacks REMOTE_READ access"
                                    : "lacks REMOTE_ATOMIC access";
  }
  return Covers(grant, range.address, range.length) ? nullptr : "does not cover the whole range";
}

bool Memory::Reference(const Claimant& by, const Sge& range, Access needed, MrRef& reference) {
  if (range.length == 0) {
    reference.Release();
    return true;
  }
  const Grant* grant = FindValid(by, range.lkey, range);
  if (grant == nullptr) return false;
  if (const char* why = WhyDenied(*grant, by, range, needed)) {
    ReportKey(ProblemKind::kKeyDenied, by, range, why);
    return false;
  }
  reference.Release();
  reference.Link(*grant->region);
  reference.address_ = grant->address + (range.address - grant->iova);
  reference.length_ = range.length;
  std::construct_at(&reference.identity_, grant->region->id, ++reference_serials_, by.holder,
                    by.qpn, by.work, true);
  ++references_;
  environment_.events.Emit(Topic::kMemory,
                           [&](Observer& o) { o.OnReference(reference.identity_); });
  return true;
}

bool Memory::Read(const MrRef& from, uint32_t offset, MutableBytes into, uint32_t* crc) {
  if (into.empty()) return true;
  if (crc != nullptr) {
    CrcSlot slot{into, *crc};
    const bool filled = Read(from, offset, {&slot, 1}) == 1;
    *crc = slot.crc;
    return filled;
  }
  if (!Within(from, offset, into.size())) return false;
  if (from.is_null()) [[unlikely]] {
    std::ranges::fill(into, 0);
    return true;
  }
  return environment_.host.ReadMemory(from.identity_.mr, from.address_ + offset, into) ||
         ReportFault(from, offset, into.size());
}

size_t Memory::Read(const MrRef& from, uint32_t offset, std::span<CrcSlot> slots) {
  const size_t each = slots.front().bytes.size();
  if (!Within(from, offset, slots.size() * each)) return 0;
  if (from.is_null()) [[unlikely]] {
    for (CrcSlot& slot : slots) {
      std::ranges::fill(slot.bytes, 0);
      slot.crc = Crc32(slot.crc, slot.bytes);
    }
    return slots.size();
  }
  const size_t filled =
      environment_.host.ReadMemoryWithCrc(from.identity_.mr, from.address_ + offset, slots);
  if (filled < slots.size()) ReportFault(from, offset + filled * each, each);
  return filled;
}

bool Memory::Write(const MrRef& to, uint32_t offset, Bytes from) {
  if (from.empty()) return true;
  if (!Within(to, offset, from.size())) return false;
  return to.is_null() ||
         environment_.host.WriteMemory(to.identity_.mr, to.address_ + offset, from) ||
         ReportFault(to, offset, from.size());
}

std::optional<uint64_t> Memory::UpdateWord(const MrRef& word, Operation operation,
                                           uint64_t swap_or_add, uint64_t compare) {
  // An iova can be aligned where the memory behind it is not.
  if (word.length_ != sizeof(uint64_t) || word.address_ % sizeof(uint64_t) != 0)
    return std::nullopt;
  const std::optional<uint64_t> before = environment_.host.UpdateWord(
      word.identity_.mr, word.address_, operation, swap_or_add, compare);
  if (!before) ReportFault(word, 0, word.length_);
  return before;
}

void Memory::ReportKey(ProblemKind kind, const Claimant& by, const Sge& range,
                       const char* why) const {
  const std::string where =
      range.length == 0 ? ""
                        : Format(", for %u bytes at %#" PRIx64 ",", range.length, range.address);
  environment_.events.Report({by.duplicate ? ProblemKind::kTransport : kind, by.qpn, by.work,
                              by.wr_id, range.lkey, range.address, range.length},
                             "%s %#x%s %s", IsRemote(by.holder) ? "the peer's rkey" : "key",
                             Raw(range.lkey), where.c_str(), why);
}

bool Memory::ReportFault(const MrRef& reference, uint32_t offset, size_t length) const {
  const uint64_t address = reference.address_ + offset;
  environment_.events.Report({.kind = ProblemKind::kMemoryFault,
                              .qpn = reference.identity_.qpn,
                              .work = reference.identity_.work,
                              .key = reference.region_ != nullptr ? reference.region_->key : Key{},
                              .address = address,
                              .length = length},
                             "%zu registered bytes at %#" PRIx64
                             " have been unmapped, mapped again or protected",
                             length, address);
  return false;
}

}  // namespace softrvt::rvt
