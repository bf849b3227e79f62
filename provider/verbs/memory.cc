// Memory regions and memory windows.
#include "provider/verbs/memory.h"

#include <unistd.h>

#include <cinttypes>

#include "provider/verbs/failable.h"
#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {
namespace {

constexpr rvt::Access kRights = rvt::kLocalWrite | rvt::kRemoteWrite | rvt::kRemoteRead |
                                rvt::kRemoteAtomic | rvt::kBindWindow | rvt::kZeroBased;
constexpr rvt::Access kHints = rvt::Access{IBV_ACCESS_HUGETLB} | IBV_ACCESS_OPTIONAL_RANGE;

uint64_t PageOffsetOf(uint64_t address) { return address & (getpagesize() - 1); }

// Linux counts the whole pages of each region, even where another has pinned them.
uint64_t PinnedBytesOf(const rvt::MrAttributes& region) {
  if (region.backing != rvt::Backing::kPinned) return 0;
  const uint64_t bytes = PageOffsetOf(region.address) + region.length;
  return bytes + PageOffsetOf(-bytes);
}

// Those of all the process's regions. It needs the lock.
uint64_t& PinnedBytes() {
  struct Account {
    uint64_t bytes = 0;
  };
  Process& process = *Process::Get();
  Account* account = process.Find<Account>();
  return (account ? *account : process.Attach(std::make_unique<Account>())).bytes;
}

int CheckMemlock(const rvt::MrAttributes& region, uint64_t freed = 0) {
  const uint64_t others = PinnedBytes() - freed;
  if (PinnedBytesOf(region) <= adapter.memlock - others) return 0;
  return Refuse(ENOMEM,
                "%" PRIu64 " bytes are registered, and %" PRIu64
                " more would exceed memlock (%" PRIu64 ")",
                others, PinnedBytesOf(region), adapter.memlock);
}

// The whole address space.
bool IsImplicit(const rvt::MrAttributes& region) {
  return region.backing == rvt::Backing::kOnDemand && region.address == 0 &&
         region.length == SIZE_MAX;
}

// For a region of the program's memory. Returns 0, having turned the flags that are no rights into
// a backing, or an errno.
int CheckRegion(rvt::MrAttributes& region) {
  const bool on_demand = region.access & IBV_ACCESS_ON_DEMAND;
  if (on_demand && !adapter.on_demand_paging) return RefuseAsAbsent("on-demand paging");
  region.backing = on_demand ? rvt::Backing::kOnDemand : rvt::Backing::kPinned;
  if (IsImplicit(region) && (region.iova != 0 || (region.access & IBV_ACCESS_HUGETLB))) {
    return Refuse(EINVAL, "an implicit MR takes no iova, and no IBV_ACCESS_HUGETLB");
  }
  const rvt::Access access = region.access &= ~(kHints | IBV_ACCESS_ON_DEMAND);
  if (const int error = CheckRights(access)) return error;
  if (IsImplicit(region)) return 0;
  if (region.length == 0 && PageOffsetOf(region.address) == 0) {
    return Refuse(EINVAL, "an MR of 0 bytes at the start of a page has no page to pin");
  }
  if (access & rvt::kZeroBased) region.iova = 0;
  if (region.length > adapter.max_mr_size || region.iova + region.length < region.iova ||
      region.address + region.length < region.address) {
    return Refuse(EINVAL, "an MR of %" PRIu64 " bytes is too long", region.length);
  }
  const bool writable = access & (rvt::kLocalWrite | rvt::kBindWindow);
  if (!on_demand && !IsAccessible(region.address, region.length, writable)) {
    return Refuse(EFAULT, "the %" PRIu64 " bytes at 0x%" PRIx64 " are not all mapped%s",
                  region.length, region.address, writable ? " and writable" : "");
  }
  return 0;
}

void Register(Mr& mr, ibv_pd* pd, const rvt::MrAttributes& region) {
  GuardedMemory::InstallGuard();
  PinnedBytes() += PinnedBytesOf(region);
  mr.attributes = region;
  mr.access = static_cast<int>(region.access) |
              (region.backing == rvt::Backing::kPinned ? 0 : IBV_ACCESS_ON_DEMAND);
  mr.attributes.pd = mr.domain.emplace(pd).id();
  mr.handle = mr.lkey =
      rvt::Raw(mr.device->engine().RegisterMemory(mr.attributes, rvt::Key{mr.handle}));
  mr.rkey = region.backing == rvt::Backing::kNull ? 0 : mr.lkey;
}

ibv_mr* RegisterMr(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  rvt::MrAttributes region = {.address = reinterpret_cast<uintptr_t>(address),
                              .length = length,
                              .iova = iova,
                              .access = static_cast<rvt::Access>(access)};
  if (PageOffsetOf(iova) != PageOffsetOf(region.address)) {
    return Fail(Refuse(
        EINVAL, "ibv_reg_mr: iova %#" PRIx64 " and address %p differ in their offset into a page",
        iova, address));
  }
  return CheckRegion(region) == 0 ? MakeMr(pd, region) : nullptr;
}

ibv_mr* RegisterMrEx(ibv_pd* pd, abi::MrInitAttributes* init) {
  using Init = abi::MrInitAttributes;
  if (!adapter.reg_mr_ex) return Fail(RefuseAsAbsent("ibv_reg_mr_ex"));
  if (init->comp_mask & ~(Init::kHasAddress | Init::kHasIova)) {
    return Fail(Refuse(EOPNOTSUPP, "ibv_reg_mr_ex: dma-buf and DMA handles are not supported"));
  }
  if (!(init->comp_mask & Init::kHasAddress)) {
    return Fail(Refuse(EINVAL, "ibv_reg_mr_ex: it needs IBV_REG_MR_MASK_ADDR"));
  }
  const uint64_t iova =
      init->comp_mask & Init::kHasIova ? init->iova : reinterpret_cast<uintptr_t>(init->address);
  return RegisterMr(pd, init->address, init->length, iova, init->access);
}

ibv_mr* AllocateNullMr(ibv_pd* pd) {
  if (!adapter.null_mr) return Fail(RefuseAsAbsent("null MRs"));
  Mr* mr =
      MakeMr(pd, {.length = SIZE_MAX, .access = rvt::kLocalWrite, .backing = rvt::Backing::kNull});
  if (mr) mr->type = Mr::Type::kNull;
  return mr;
}

// A deregistration and a registration. The keys stay, since programs count on that from adapters.
int ReregisterMr(ibv_mr* handle, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  Mr& mr = *static_cast<Mr*>(handle);
  if (const int error = CheckUsable(*mr.device)) return error;
  if (!adapter.rereg_mr) return RefuseAsAbsent("ibv_rereg_mr");
  if (flags == 0) return Refuse(EINVAL, "ibv_rereg_mr: the flags ask for no change");
  if (mr.memory) return Refuse(EOPNOTSUPP, "ibv_rereg_mr: the MR is of device memory");
  rvt::MrAttributes region = mr.attributes;
  region.access = mr.access;
  if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
    region.iova = region.address = reinterpret_cast<uintptr_t>(address);
    region.length = length;
  }
  if (flags & IBV_REREG_MR_CHANGE_ACCESS) region.access = access;
  if (!(flags & IBV_REREG_MR_CHANGE_PD)) pd = mr.pd;
  if (!pd || pd->context != mr.context)
    return Refuse(EINVAL, "ibv_rereg_mr: not this context's PD");
  if (const int error = CheckRegion(region)) return error;

  const Device::Lock lock(*mr.device);
  if (const int error = CheckMemlock(region, PinnedBytesOf(mr.attributes))) return error;
  if (const int error = mr.Retire()) return errno = error;
  Register(mr, pd, region);
  return 0;
}

int DeregisterMr(ibv_mr* mr) { return Destroy(mr->context, Kind::kMr, static_cast<Mr*>(mr)); }

ibv_mw* AllocateMw(ibv_pd* pd, ibv_mw_type type) {
  if (adapter.max_mw == 0) return Fail(RefuseAsAbsent("memory windows"));
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
    return Fail(Refuse(EINVAL, "ibv_alloc_mw: there is no type %d", type));
  }
  return Create(pd->context, Kind::kMw, std::make_unique<Mw>(pd), [&](Mw& mw) {
    mw.type = type;
    mw.handle = mw.rkey =
        rvt::Raw(mw.device->engine().AllocateWindow(mw.domain.id(), ToEngine(type)));
    return 0;
  });
}

int DeallocateMw(ibv_mw* mw) { return Destroy(mw->context, Kind::kMw, static_cast<Mw*>(mw)); }

}  // namespace

int CheckRights(rvt::Access access) {
  if (access & ~kRights) return Refuse(EINVAL, "unknown MR access flags 0x%x", access & ~kRights);
  if ((access & (rvt::kRemoteWrite | rvt::kRemoteAtomic)) && !(access & rvt::kLocalWrite)) {
    return Refuse(EINVAL, "an MR with remote write or atomic access also needs local write access");
  }
  return 0;
}

Mr* MakeMr(ibv_pd* pd, const rvt::MrAttributes& region) {
  return Create(pd->context, Kind::kMr, std::make_unique<Mr>(), [&](Mr& mr) {
    if (const int error = CheckMemlock(region)) return error;
    Register(mr, pd, region);
    mr.context = pd->context;
    mr.pd = pd;
    mr.length = region.length;
    return 0;
  });
}

// The program can write to the public keys, so the engine's is kept in `handle`.
int Mr::Retire() {
  if (const int error = ErrnoOf(device->engine().DeregisterMemory(rvt::Key{handle}))) return error;
  PinnedBytes() -= PinnedBytesOf(attributes);
  return 0;
}

int Mw::Retire() { return ErrnoOf(device->engine().DeallocateWindow(rvt::Key{handle})); }

void AddMemoryVerbs(abi::Operations& operations) {
  operations.reg_mr = Failable<"ibv_reg_mr", RegisterMr>;
  operations.reg_mr_ex = Failable<"ibv_reg_mr", RegisterMrEx>;
  operations.alloc_null_mr = Failable<"ibv_alloc_null_mr", AllocateNullMr>;
  operations.rereg_mr = Failable<"ibv_rereg_mr", ReregisterMr>;
  operations.dereg_mr = Failable<"ibv_dereg_mr", DeregisterMr>;
  operations.alloc_mw = Failable<"ibv_alloc_mw", AllocateMw>;
  operations.dealloc_mw = Failable<"ibv_dealloc_mw", DeallocateMw>;
}

}  // namespace softrvt::provider::verbs
