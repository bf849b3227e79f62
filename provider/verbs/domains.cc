// Protection, thread and parent domains.
#include <atomic>
#include <memory>

#include "provider/verbs/failable.h"

namespace softrvt::provider::verbs {
namespace {

ibv_pd* AllocatePd(ibv_context* handle) {
  static std::atomic<uint32_t> last_id = 0;
  Context& context = Context::Of(handle);
  Device* device = context.device();
  if (!device || CheckUsable(*device) != 0) return nullptr;
  auto pd = std::make_unique<Pd>();
  const Device::Lock lock(*device);
  if (context.domains.size() >= adapter.max_pd)
    return Fail(RefuseAtLimit(adapter.max_pd, "max_pd"));
  pd->handle = ++last_id;
  pd->id = rvt::Pd{pd->handle};
  context.domains[pd->id] = pd.get();
  return pd.release();
}

int DeallocatePd(ibv_pd* handle) {
  auto* pd = static_cast<Pd*>(handle);
  if (const uint32_t users = pd->users) {
    return Refuse(EBUSY,
                  "ibv_dealloc_pd: %u queues, MRs, MWs, AHs or parent domains still belong to it",
                  users);
  }
  if (pd->inner) {
    --pd->inner->users;
    if (pd->thread_domain) --pd->thread_domain->users;
  } else {
    Context& context = Context::Of(pd->context);
    Device* device = context.device();
    if (!device) return errno;
    const Device::Lock lock(*device);
    context.domains.erase(pd->id);
  }
  delete pd;
  return 0;
}

// It promises that only one thread uses a queue at a time, which spares us no lock.
ibv_td* AllocateTd(ibv_context* context, ibv_td_init_attr* init) {
  if (!adapter.parent_domains) return Fail(RefuseAsAbsent("thread domains"));
  if (init->comp_mask) return Fail(Refuse(EINVAL, "ibv_alloc_td: comp_mask is not 0"));
  return new Td{{context}};
}

int DeallocateTd(ibv_td* handle) {
  auto* td = static_cast<Td*>(handle);
  if (td->users > 0) return Refuse(EBUSY, "ibv_dealloc_td: a parent domain still uses it");
  delete td;
  return 0;
}

// Its allocators are for the rings that an adapter shares with its driver, and we have none.
ibv_pd* AllocateParentDomain(ibv_context* context, ibv_parent_domain_init_attr* init) {
  if (!adapter.parent_domains) return Fail(RefuseAsAbsent("parent domains"));
  constexpr uint32_t kAllowsUnprotectedMemory = 1 << 2;  // newer than Debian 12's headers
  constexpr uint32_t kKnown = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                              IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | kAllowsUnprotectedMemory;
  if (init->comp_mask & ~kKnown) {
    return Fail(Refuse(EINVAL, "ibv_alloc_parent_domain: unknown bits in comp_mask"));
  }
  auto* const inner = static_cast<Pd*>(init->pd);
  if (!inner || inner->context != context || (init->td && init->td->context != context)) {
    return Fail(
        Refuse(EINVAL, "ibv_alloc_parent_domain: it needs a PD, and any TD, of this context"));
  }
  auto* parent = new Pd{{context, inner->handle}, {}, inner->id, inner, static_cast<Td*>(init->td)};
  ++inner->users;
  if (parent->thread_domain) ++parent->thread_domain->users;
  return parent;
}

}  // namespace

void AddDomainVerbs(abi::Operations& operations) {
  operations.alloc_pd = Failable<"ibv_alloc_pd", AllocatePd>;
  operations.dealloc_pd = Failable<"ibv_dealloc_pd", DeallocatePd>;
  operations.alloc_td = Failable<"ibv_alloc_td", AllocateTd>;
  operations.dealloc_td = Failable<"ibv_dealloc_td", DeallocateTd>;
  operations.alloc_parent_domain = Failable<"ibv_alloc_parent_domain", AllocateParentDomain>;
}

}  // namespace softrvt::provider::verbs
