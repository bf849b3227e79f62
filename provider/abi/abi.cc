#include "provider/abi/abi.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "provider/abi/library.h"
#include "provider/log.h"
#include "provider/shim/hooks.h"

namespace softrvt::provider::abi {
namespace {

// Probing finds where a function goes, but would not notice that its signature has changed.
constexpr int kTestedVersions[] = {34, 57, 59, 64, 65};

// These two have had the same shape in every tested version.
struct Match {
  void* driver_data;
  const char* pattern;
  uint16_t vendor, device;
  uint8_t kind;
};
struct Driver {
  const char* name;
  uint32_t min_kernel_abi, max_kernel_abi;
  const Match* matches;
  const void* static_providers;
  void* match_device;
  void* (*alloc_context)(ibv_device*, int command_fd, void* private_data);
  void* import_context;
  void* (*alloc_device)(void* sysfs_entry);
  void (*uninit_device)(void* device);
};

constexpr uint8_t kMatchByModalias = 2;
constexpr Match kMatches[] = {{.pattern = "rdma_device:*Nsoftrvt*", .kind = kMatchByModalias}, {}};
constexpr size_t kDeviceBytes = sizeof(ibv_device) + 512;  // the library's own fields follow

Library library;
OpenDevice open_device;
const Layout* layout;  // set before any context exists

void* BlockOf(ibv_context* context) {
  return reinterpret_cast<char*>(context) - layout->context_offset;
}

void* AllocateContext(ibv_device* device, int command_fd, void*) {
  static const std::optional<Layout> probed = Layout::Probe(library, device);
  [[maybe_unused]] static const bool published = (layout = probed ? &*probed : nullptr);
  if (!probed) {
    Warn("cannot work out the layout of this libibverbs (private ABI %d); use rdma-core 44 to 65",
         library.version);
    shim::Find()->Close(command_fd);
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_context* context = open_device(device, command_fd);
  return context ? BlockOf(context) : nullptr;
}

constexpr Driver kDriver = {
    .name = "softrvt",
    .min_kernel_abi = 1,
    .max_kernel_abi = 1,
    .matches = kMatches,
    .alloc_context = AllocateContext,
    .alloc_device = [](void*) { return calloc(1, kDeviceBytes); },
    .uninit_device = free,
};

}  // namespace

bool RegisterDriver(OpenDevice open, bool allow_untested) {
  const std::optional<Library> found = Library::Find();
  if (!found) {
    Warn("this libibverbs has no provider interface that softrvt knows; use rdma-core 44 to 65");
    return false;
  }
  if (!allow_untested && std::ranges::count(kTestedVersions, found->version) == 0) {
    Warn(
        "this libibverbs (private ABI %d) has not been tested with softrvt, which knows rdma-core "
        "44 to 65. To try it anyway, add --allow-untested-rdma-core.",
        found->version);
    return false;
  }
  library = *found;
  open_device = open;
  library.register_driver(&kDriver);
  return true;
}

ibv_context* NewContext(ibv_device* device, int command_fd, const Operations& operations) {
  void* block = library.NewContextBlock(device, command_fd);
  if (!block) return nullptr;
  const auto functions = std::bit_cast<std::array<Slot, kOperations>>(operations);
  Slot table[kSlots] = {};
  for (size_t i = 0; i < kOperations; ++i) table[layout->slots[i]] = functions[i];
  library.set_ops(block, table);
  return reinterpret_cast<ibv_context*>(static_cast<char*>(block) + layout->context_offset);
}

void DeleteContext(ibv_context* context) {
  CloseContext(context);
  FreeContext(context);
}

// libibverbs would free its table of operations.
void CloseContext(ibv_context* context) {
  verbs_ex_private*& table = verbs_get_ctx(context)->priv;
  verbs_ex_private* const kept = std::exchange(table, nullptr);
  library.uninit_context(BlockOf(context));
  table = kept;
  context->cmd_fd = context->async_fd = -1;
}

void FreeContext(ibv_context* context) {
  free(verbs_get_ctx(context)->priv);
  free(BlockOf(context));
}

void MarkExtended(QpBase& qp) {
  std::memcpy(reinterpret_cast<char*>(&qp) + layout->qp_flags_offset, &kExtendedQpFlag,
              sizeof kExtendedQpFlag);
}

bool HasAtomicWrite() { return layout->qp_flags_offset > offsetof(ibv_qp_ex, wr_atomic_write); }

}  // namespace softrvt::provider::abi
