// Device memory. It is the provider's own, and follows the rules of mlx5's.
#include <cinttypes>
#include <cstring>
#include <memory>

#include "provider/verbs/failable.h"
#include "provider/verbs/memory.h"

namespace softrvt::provider::verbs {
namespace {

bool Holds(const Dm& dm, uint64_t offset, size_t length) {
  return offset <= dm.length && length <= dm.length - offset;
}

// The lock orders the copy with the device's own accesses. Returns 0 or an errno.
template <typename CopyAt>
int Copy(ibv_dm* handle, uint64_t offset, size_t length, CopyAt copy_at) {
  constexpr size_t kAlignment = 4;
  Dm& dm = *static_cast<Dm*>(handle);
  if (!Holds(dm, offset, length)) {
    return Refuse(EFAULT, "%zu bytes at %" PRIu64 " are outside the %zu of device memory", length,
                  offset, dm.length);
  }
  if (offset % kAlignment != 0 || length % kAlignment != 0) {
    return Refuse(EINVAL, "device memory is copied in aligned words of 4 bytes");
  }
  Device* device = Context::Of(dm.context).device();
  if (const int error = device ? CheckUsable(*device) : errno) return error;
  const Device::Lock lock(*device);
  if (length > 0) copy_at(dm.bytes() + offset);
  return 0;
}

int CopyIn(ibv_dm* dm, uint64_t offset, const void* from, size_t length) {
  return Copy(dm, offset, length, [&](uint8_t* to) { std::memcpy(to, from, length); });
}

int CopyOut(void* to, ibv_dm* dm, uint64_t offset, size_t length) {
  return Copy(dm, offset, length, [&](const uint8_t* from) { std::memcpy(to, from, length); });
}

ibv_dm* AllocateDm(ibv_context* context, ibv_alloc_dm_attr* wanted) {
  if (adapter.max_dm_size == 0) return Fail(RefuseAsAbsent("device memory"));
  const size_t length = wanted->length;
  if (wanted->comp_mask || length == 0 || length > adapter.max_dm_size) {
    return Fail(Refuse(
        EINVAL, "ibv_alloc_dm: it takes 1 to max_dm_size (%" PRIu64 ") bytes, and no comp_mask",
        adapter.max_dm_size));
  }
  const Device* device = Context::Of(context).device();
  if (!device || CheckUsable(*device) != 0) return nullptr;
  auto dm = std::make_unique<Dm>();
  dm->context = context;
  dm->memcpy_to_dm = Entry<CopyIn>;
  dm->memcpy_from_dm = Entry<CopyOut>;
  dm->length = length;
  dm->words.resize((length + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  std::atomic<uint64_t>& used = Context::Of(context).device_memory_bytes;
  if ((used += length) <= adapter.max_dm_size) return dm.release();
  used -= length;
  return Fail(RefuseAtLimit(adapter.max_dm_size, "max_dm_size"));
}

int FreeDm(ibv_dm* handle) {
  auto* dm = static_cast<Dm*>(handle);
  if (dm->regions > 0) return Refuse(EBUSY, "ibv_free_dm: an MR still lies in it");
  Context::Of(dm->context).device_memory_bytes -= dm->length;
  delete dm;
  return 0;
}

ibv_mr* RegisterDmMr(ibv_pd* pd, ibv_dm* handle, uint64_t offset, size_t length, unsigned access) {
  Dm& dm = *static_cast<Dm*>(handle);
  if (dm.context != pd->context) {
    return Fail(Refuse(EINVAL, "ibv_reg_dm_mr: the memory is another context's"));
  }
  if (!(access & IBV_ACCESS_ZERO_BASED) || (access & IBV_ACCESS_MW_BIND)) {
    return Fail(
        Refuse(EINVAL, "ibv_reg_dm_mr: it needs IBV_ACCESS_ZERO_BASED, and takes no windows"));
  }
  if (!Holds(dm, offset, length)) {
    return Fail(Refuse(EINVAL, "ibv_reg_dm_mr: the range is outside the memory"));
  }
  if (CheckRights(access) != 0) return nullptr;
  Mr* mr = MakeMr(pd, {.address = reinterpret_cast<uintptr_t>(dm.bytes() + offset),
                       .length = length,
                       .access = access,
                       .backing = rvt::Backing::kDevice});
  if (!mr) return nullptr;
  mr->memory = &dm;
  ++dm.regions;
  return mr;
}

}  // namespace

void AddDeviceMemoryVerbs(abi::Operations& operations) {
  operations.alloc_dm = Failable<"ibv_alloc_dm", AllocateDm>;
  operations.free_dm = Failable<"ibv_free_dm", FreeDm>;
  operations.reg_dm_mr = Failable<"ibv_reg_dm_mr", RegisterDmMr>;
}

}  // namespace softrvt::provider::verbs
