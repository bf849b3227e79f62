// ibv_advise_mr. The processor's page tables are the device's too, so a prefetch only fills those.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

// Gives the errors that mlx5 does, or else 0 and where the range lies in the process.
int Locate(Pd& pd, Device& device, const ibv_sge& range, bool writing, uint64_t& address) {
  const Device::Lock lock(device);
  const Resources& regions = Context::Of(pd.context).all(Kind::kMr);
  const auto found = std::find_if(regions.rbegin(), regions.rend(), [&](const auto& entry) {
    return entry.second->device == &device && static_cast<Mr*>(entry.second)->handle == range.lkey;
  });
  if (found == regions.rend()) {
    return Refuse(ENOENT, "ibv_advise_mr: lkey %#x names no region", range.lkey);
  }
  const rvt::MrAttributes& region = static_cast<Mr*>(found->second)->attributes;
  if (region.backing != rvt::Backing::kOnDemand) {
    return Refuse(EINVAL, "ibv_advise_mr: the region lacks IBV_ACCESS_ON_DEMAND");
  }
  if (region.pd != pd.id || (writing && !(region.access & rvt::kLocalWrite))) {
    return Refuse(EPERM, "ibv_advise_mr: the region is another PD's, or is not writable");
  }
  const uint64_t offset = range.addr - region.iova;
  if (range.addr < region.iova || offset > region.length || range.length > region.length - offset) {
    return Refuse(EFAULT, "ibv_advise_mr: the range is outside its region");
  }
  address = region.address + offset;
  return 0;
}

// Before Linux 5.14 the pages come in when they are used, which is as correct.
void Populate(uint64_t address, uint64_t length, bool writing) {
  const uint64_t slack = address & (getpagesize() - 1);
  madvise(reinterpret_cast<void*>(address - slack), slack + length,
          writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

int Advise(ibv_pd* pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* list, uint32_t count) {
  if (!adapter.on_demand_paging) return RefuseAsAbsent("on-demand paging");
  if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) {
    return Refuse(EOPNOTSUPP, "ibv_advise_mr: there is no advice %d", advice);
  }
  if ((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) || !list || count == 0) {
    return Refuse(EINVAL, "ibv_advise_mr: unknown flags, or an empty list");
  }
  Device* device = Context::Of(pd->context).device();
  if (const int error = device ? CheckUsable(*device) : errno) return error;
  const bool writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  for (const ibv_sge& range : std::span(list, count)) {
    uint64_t address = 0;
    if (const int error = Locate(*static_cast<Pd*>(pd), *device, range, writing, address)) {
      return error;
    }
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
    // Without the flag an adapter works in the background, and nobody hears of a failure.
    if (flags && !IsAccessible(address, range.length, writing)) {
      return Refuse(EFAULT, "ibv_advise_mr: the range is not all mapped");
    }
    Populate(address, range.length, writing);
  }
  return 0;
}

}  // namespace

void AddPagingVerbs(abi::Operations& operations) {
  operations.advise_mr = Failable<"ibv_advise_mr", Advise>;
}

}  // namespace softrvt::provider::verbs
