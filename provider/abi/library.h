// The loaded libibverbs, and what probing it has shown.
#pragma once

#include <optional>

#include "provider/abi/abi.h"

namespace softrvt::provider::abi {

using Slot = void (*)();
// Room for the table of operations, which has under 100 entries in every release so far.
inline constexpr size_t kSlots = 256;
inline constexpr size_t kOperations = sizeof(Operations) / sizeof(Slot);
// Room for the library's context structure, which grows at its front, and for DataOf behind it.
inline constexpr size_t kContextBytes = 4096;

struct Library {
  // Empty if libibverbs is not loaded, or lacks a symbol.
  static std::optional<Library> Find();

  // Returns a zeroed block of kContextBytes that starts with the library's context structure.
  void* NewContextBlock(ibv_device* device, int command_fd) const {
    return init_and_alloc_context(device, command_fd, kContextBytes, nullptr, 0);
  }

  int version = 0;  // the NN of IBVERBS_PRIVATE_NN
  void (*register_driver)(const void* driver);
  void* (*init_and_alloc_context)(ibv_device*, int, size_t, void* offset, uint32_t driver_id);
  void (*set_ops)(void* block, const Slot* table);
  void (*uninit_context)(void* block);

  int (*close_device)(ibv_context*);
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  ibv_qp_ex* (*qp_to_qp_ex)(ibv_qp*);
  ibv_mr* (*reg_mr_ex)(ibv_pd*, MrInitAttributes*);  // null before rdma-core 59
};

struct Layout {
  // `device` must be one that the library has accepted. Empty if anything could not be placed.
  static std::optional<Layout> Probe(const Library& library, ibv_device* device);

  size_t context_offset = 0;       // of the ibv_context in a block
  size_t qp_flags_offset = 0;      // of the word that marks a QP as extended
  size_t slots[kOperations] = {};  // where each member of Operations goes in the table
};

inline constexpr uint32_t kExtendedQpFlag = 1 << 1;

}  // namespace softrvt::provider::abi
