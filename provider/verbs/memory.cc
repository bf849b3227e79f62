// Protection domains, memory regions and memory windows.
#include <unistd.h>

#include <cinttypes>

#include "provider/verbs/failable.h"
#include "provider/verbs/objects.h"

namespace softrvt::provider::verbs {
namespace {

constexpr rvt::Access kRights = rvt::kLocalWrite | rvt::kRemoteWrite | rvt::kRemoteRead |
                                rvt::kRemoteAtomic | rvt::kBindWindow | rvt::kZeroBased;
constexpr rvt::Access kHints = rvt::Access{IBV_ACCESS_HUGETLB} | IBV_ACCESS_OPTIONAL_RANGE;

ibv_pd* AllocatePd(ibv_context* context) {
  static std::atomic<uint32_t> last_id = 0;
  const Device* device = Context::Of(context).device();
  if (!device || CheckUsable(*device) != 0) return nullptr;
  auto pd = std::make_unique<Pd>();
  if (!TakeOne(Context::Of(context).pds, adapter.max_pd, "max_pd")) return nullptr;
  pd->handle = ++last_id;
  pd->id = rvt::Pd{pd->handle};
  return pd.release();
}

int DeallocatePd(ibv_pd* handle) {
  auto* pd = static_cast<Pd*>(handle);
  if (const uint32_t users = pd->users) {
    return Refuse(EBUSY, "ibv_dealloc_pd: %u QPs, SRQs, MRs, MWs or AHs still belong to it", users);
  }
  --Context::Of(pd->context).pds;
  delete pd;
  return 0;
}

uint64_t PageOffsetOf(uint64_t address) { return address & (getpagesize() - 1); }

// Linux counts the whole pages of each region, even where another has pinned them.
uint64_t PinnedBytesOf(const rvt::MrAttributes& region) {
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

// Returns 0, having dropped the flags that are only hints, or an errno.
int CheckRegion(rvt::MrAttributes& region) {
  const rvt::Access access = region.access &= ~kHints;
  if (access & IBV_ACCESS_ON_DEMAND) return Refuse(EOPNOTSUPP, "on-demand paging is not supported");
  if (access & ~kRights) return Refuse(EINVAL, "unknown MR access flags 0x%x", access & ~kRights);
  if ((access & (rvt::kRemoteWrite | rvt::kRemoteAtomic)) && !(access & rvt::kLocalWrite)) {
    return Refuse(EINVAL, "an MR with remote write or atomic access also needs local write access");
  }
  if (region.length == 0 && PageOffsetOf(region.address) == 0) {
    return Refuse(EINVAL, "an MR of 0 bytes at the start of a page has no page to pin");
  }
  if (access & rvt::kZeroBased) region.iova = 0;
  if (region.length > adapter.max_mr_size || region.iova + region.length < region.iova ||
      region.address + region.length < region.address) {
    return Refuse(EINVAL, "an MR of %" PRIu64 " bytes is too long", region.length);
  }
  const bool writable = access & (rvt::kLocalWrite | rvt::kBindWindow);
  if (!IsAccessible(region.address, region.length, writable)) {
    return Refuse(EFAULT, "the %" PRIu64 " bytes at 0x%" PRIx64 " are not all mapped%s",
                  region.length, region.address, writable ? " and writable" : "");
  }
  return 0;
}

void Register(Mr& mr, ibv_pd* pd, const rvt::MrAttributes& region) {
  GuardedMemory::InstallGuard();
  PinnedBytes() += PinnedBytesOf(region);
  mr.attributes = region;
  mr.attributes.pd = mr.domain.emplace(pd).id();
  mr.handle = mr.lkey = mr.rkey =
      rvt::Raw(mr.device->engine().RegisterMemory(mr.attributes, rvt::Key{mr.handle}));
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
  if (CheckRegion(region) != 0) return nullptr;
  return Create(pd->context, Kind::kMr, std::make_unique<Mr>(), [&](Mr& mr) {
    if (const int error = CheckMemlock(region)) return error;
    Register(mr, pd, region);
    return 0;
  });
}

// A deregistration and a registration. The keys stay, since programs count on that from adapters.
int ReregisterMr(ibv_mr* handle, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  Mr& mr = *static_cast<Mr*>(handle);
  if (const int error = CheckUsable(*mr.device)) return error;
  if (!adapter.rereg_mr) return RefuseAsAbsent("ibv_rereg_mr");
  if (flags == 0) return Refuse(EINVAL, "ibv_rereg_mr: the flags ask for no change");
  rvt::MrAttributes region = mr.attributes;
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

// The program can write to the public keys, so the engine's is kept in `handle`.
int Mr::Retire() {
  if (const int error = ErrnoOf(device->engine().DeregisterMemory(rvt::Key{handle}))) return error;
  PinnedBytes() -= PinnedBytesOf(attributes);
  return 0;
}

int Mw::Retire() { return ErrnoOf(device->engine().DeallocateWindow(rvt::Key{handle})); }

void AddMemoryVerbs(abi::Operations& operations) {
  operations.alloc_pd = Failable<"ibv_alloc_pd", AllocatePd>;
  operations.dealloc_pd = Failable<"ibv_dealloc_pd", DeallocatePd>;
  operations.reg_mr = Failable<"ibv_reg_mr", RegisterMr>;
  operations.rereg_mr = Failable<"ibv_rereg_mr", ReregisterMr>;
  operations.dereg_mr = Failable<"ibv_dereg_mr", DeregisterMr>;
  operations.alloc_mw = Failable<"ibv_alloc_mw", AllocateMw>;
  operations.dealloc_mw = Failable<"ibv_dealloc_mw", DeallocateMw>;
}

}  // namespace softrvt::provider::verbs
