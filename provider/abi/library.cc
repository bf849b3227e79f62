#include "provider/abi/library.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

namespace softrvt::provider::abi {
namespace {

constexpr int kOldestVersion = 22;
constexpr int kNewestVersion = 999;

// A table of distinct functions that say which of them was called. One is then recognised either by
// the public field that the library copies it to, or by calling the verb that leads to it.
thread_local size_t last_marker;
template <size_t kIndex>
int Marker() {
  last_marker = kIndex;
  return 0;
}
template <size_t... kIndices>
std::array<Slot, kSlots> MakeMarkers(std::index_sequence<kIndices...>) {
  return {reinterpret_cast<Slot>(Marker<kIndices>)...};
}

template <typename Call>
size_t SlotReachedBy(Call call) {
  last_marker = kSlots;
  call();
  return last_marker;
}

// Where the library has no such verb, a slot that it never reads will do.
size_t FindRegMrEx(const Library& library, ibv_context* context) {
  if (!library.reg_mr_ex) return kSlots - 1;
  ibv_pd pd = {context};
  // With this access the library leaves the range alone. It may read fields that we do not know.
  MrInitAttributes attributes[4] = {{.access = IBV_ACCESS_ON_DEMAND}};
  return SlotReachedBy([&] { library.reg_mr_ex(&pd, attributes); });
}

void FindSlots(const Library& library, ibv_context* context,
               const std::array<Slot, kSlots>& markers, Layout& layout) {
  const auto slot_in = [&](auto field) {
    size_t slot = 0;
    while (slot < kSlots && markers[slot] != reinterpret_cast<Slot>(field)) ++slot;
    return slot;
  };
  const ibv_context_ops& basic = context->ops;
  const verbs_context& extended = *verbs_get_ctx(context);
  ibv_port_attr port = {};

#define SLOT(name) layout.slots[offsetof(Operations, name) / sizeof(Slot)]
#define BASIC(name) SLOT(name) = slot_in(basic.name)
#define LEGACY(name) SLOT(name) = slot_in(basic._compat_##name)
#define EXTENDED(name) SLOT(name) = slot_in(extended.name)
  BASIC(alloc_mw), BASIC(bind_mw), BASIC(dealloc_mw), BASIC(poll_cq), BASIC(req_notify_cq);
  BASIC(post_send), BASIC(post_recv), BASIC(post_srq_recv);
  LEGACY(alloc_pd), LEGACY(dealloc_pd), LEGACY(reg_mr), LEGACY(rereg_mr), LEGACY(dereg_mr);
  LEGACY(create_cq), LEGACY(cq_event), LEGACY(resize_cq), LEGACY(destroy_cq);
  LEGACY(create_srq), LEGACY(modify_srq), LEGACY(query_srq), LEGACY(destroy_srq);
  LEGACY(create_qp), LEGACY(query_qp), LEGACY(modify_qp), LEGACY(destroy_qp);
  LEGACY(create_ah), LEGACY(destroy_ah), LEGACY(async_event);
  LEGACY(attach_mcast), LEGACY(detach_mcast);
  EXTENDED(query_device_ex), EXTENDED(query_rt_values), EXTENDED(create_qp_ex);
  EXTENDED(alloc_td), EXTENDED(dealloc_td), EXTENDED(alloc_parent_domain);
  EXTENDED(alloc_null_mr), EXTENDED(advise_mr);
  EXTENDED(alloc_dm), EXTENDED(free_dm), EXTENDED(reg_dm_mr);
  EXTENDED(open_xrcd), EXTENDED(close_xrcd), EXTENDED(open_qp);
  EXTENDED(create_srq_ex), EXTENDED(get_srq_num);
  SLOT(reg_mr_ex) = FindRegMrEx(library, context);
  SLOT(free_context) = SlotReachedBy([&] { library.close_device(context); });
  SLOT(query_port) = SlotReachedBy([&] { library.query_port(context, 1, &port); });
  // Nothing leads to this one until the device is open, but the table is sorted by name.
  SLOT(create_cq_ex) = SLOT(create_cq) + 1;
#undef EXTENDED
#undef LEGACY
#undef BASIC
#undef SLOT
}

// The library stores the device pointer in the first field of ibv_context.
std::optional<size_t> FindContext(const void* block, const ibv_device* device) {
  const size_t limit = kContextBytes - sizeof(ibv_context) - sizeof(void*);
  for (size_t offset = 0; offset <= limit; offset += sizeof(void*)) {
    if (std::memcmp(static_cast<const char*>(block) + offset, &device, sizeof(void*)) == 0) {
      return offset;
    }
  }
  return std::nullopt;
}

std::optional<size_t> FindQpFlags(const Library& library) {
  for (size_t offset = sizeof(ibv_qp); offset < sizeof(QpBase); offset += sizeof(uint32_t)) {
    uint32_t words[kContextBytes / sizeof(uint32_t)] = {};
    words[offset / sizeof(uint32_t)] = kExtendedQpFlag;
    if (library.qp_to_qp_ex(reinterpret_cast<ibv_qp*>(words))) return offset;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Library> Library::Find() {
  // It may have been opened with RTLD_LOCAL. The handle is kept, since we now point into it.
  void* handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!handle) return std::nullopt;
  Library library = {};
  std::string tag;
  const auto find = [&]<typename Function>(Function& function, const std::string& name) {
    void* symbol =
        tag.empty() ? dlsym(handle, name.c_str()) : dlvsym(handle, name.c_str(), tag.c_str());
    return (function = reinterpret_cast<Function>(symbol)) != nullptr;
  };
  if (!find(library.close_device, "ibv_close_device") ||
      !find(library.query_port, "ibv_query_port") ||
      !find(library.qp_to_qp_ex, "ibv_qp_to_qp_ex")) {
    return std::nullopt;
  }
  find(library.reg_mr_ex, "ibv_reg_mr_ex");
  for (library.version = kOldestVersion; library.version <= kNewestVersion; ++library.version) {
    const std::string number = std::to_string(library.version);
    tag = "IBVERBS_PRIVATE_" + number;
    if (find(library.register_driver, "verbs_register_driver_" + number)) break;
  }
  dlerror();  // the misses above are not the program's business
  const bool complete = library.register_driver &&
                        find(library.init_and_alloc_context, "_verbs_init_and_alloc_context") &&
                        find(library.set_ops, "verbs_set_ops") &&
                        find(library.uninit_context, "verbs_uninit_context");
  return complete ? std::optional(library) : std::nullopt;
}

std::optional<Layout> Layout::Probe(const Library& library, ibv_device* device) {
  void* block = library.NewContextBlock(device, -1);
  if (!block) return std::nullopt;
  const std::optional<size_t> context_offset = FindContext(block, device);
  const std::optional<size_t> qp_flags_offset = FindQpFlags(library);
  std::optional<Layout> layout;
  if (context_offset && qp_flags_offset) {
    layout = {*context_offset, *qp_flags_offset};
    const auto markers = MakeMarkers(std::make_index_sequence<kSlots>());
    library.set_ops(block, markers.data());
    auto* context = reinterpret_cast<ibv_context*>(static_cast<char*>(block) + *context_offset);
    FindSlots(library, context, markers, *layout);
  }
  library.uninit_context(block);
  free(block);
  if (!layout) return std::nullopt;

  bool taken[kSlots] = {};
  for (const size_t slot : layout->slots) {
    if (slot >= kSlots || std::exchange(taken[slot], true)) return std::nullopt;
  }
  return layout;
}

}  // namespace softrvt::provider::abi
