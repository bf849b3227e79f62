// libibverbs' private interface to its providers. It has no installed header and its layout changes
// between releases, so it is found by asking the loaded library rather than by compiling against
// it.
#pragma once

#include <infiniband/verbs.h>

namespace softrvt::provider::abi {

// ibv_mr_init_attr, which is newer than Debian 12's headers. More fields follow.
struct MrInitAttributes {
  static constexpr uint64_t kHasIova = 1, kHasAddress = 2;

  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* address;
};

// The verbs that we implement. libibverbs answers EOPNOTSUPP for the others.
struct Operations {
  void (*free_context)(ibv_context*);
  int (*query_device_ex)(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*,
                         size_t);
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  int (*query_rt_values)(ibv_context*, ibv_values_ex*);
  void (*async_event)(ibv_context*, ibv_async_event*);  // called after each has been read

  ibv_pd* (*alloc_pd)(ibv_context*);
  int (*dealloc_pd)(ibv_pd*);
  ibv_td* (*alloc_td)(ibv_context*, ibv_td_init_attr*);
  int (*dealloc_td)(ibv_td*);
  ibv_pd* (*alloc_parent_domain)(ibv_context*, ibv_parent_domain_init_attr*);

  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, uint64_t iova, int access);
  ibv_mr* (*reg_mr_ex)(ibv_pd*, MrInitAttributes*);
  ibv_mr* (*alloc_null_mr)(ibv_pd*);
  int (*advise_mr)(ibv_pd*, ibv_advise_mr_advice, uint32_t flags, ibv_sge*, uint32_t count);
  int (*rereg_mr)(ibv_mr*, int flags, ibv_pd*, void*, size_t, int access);
  int (*dereg_mr)(ibv_mr*);
  ibv_mw* (*alloc_mw)(ibv_pd*, ibv_mw_type);
  int (*bind_mw)(ibv_qp*, ibv_mw*, ibv_mw_bind*);
  int (*dealloc_mw)(ibv_mw*);

  ibv_dm* (*alloc_dm)(ibv_context*, ibv_alloc_dm_attr*);
  int (*free_dm)(ibv_dm*);
  ibv_mr* (*reg_dm_mr)(ibv_pd*, ibv_dm*, uint64_t offset, size_t, unsigned access);

  ibv_cq* (*create_cq)(ibv_context*, int, ibv_comp_channel*, int);
  ibv_cq_ex* (*create_cq_ex)(ibv_context*, ibv_cq_init_attr_ex*);
  int (*poll_cq)(ibv_cq*, int, ibv_wc*);
  int (*req_notify_cq)(ibv_cq*, int);
  void (*cq_event)(ibv_cq*);  // called after each has been read
  int (*resize_cq)(ibv_cq*, int);
  int (*destroy_cq)(ibv_cq*);

  ibv_xrcd* (*open_xrcd)(ibv_context*, ibv_xrcd_init_attr*);
  int (*close_xrcd)(ibv_xrcd*);

  ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
  ibv_srq* (*create_srq_ex)(ibv_context*, ibv_srq_init_attr_ex*);
  int (*get_srq_num)(ibv_srq*, uint32_t*);
  int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
  int (*query_srq)(ibv_srq*, ibv_srq_attr*);
  int (*destroy_srq)(ibv_srq*);
  int (*post_srq_recv)(ibv_srq*, ibv_recv_wr*, ibv_recv_wr**);

  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  ibv_qp* (*create_qp_ex)(ibv_context*, ibv_qp_init_attr_ex*);
  ibv_qp* (*open_qp)(ibv_context*, ibv_qp_open_attr*);
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  int (*destroy_qp)(ibv_qp*);
  int (*post_send)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
  int (*post_recv)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**);

  ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
  int (*destroy_ah)(ibv_ah*);
  int (*attach_mcast)(ibv_qp*, const ibv_gid*, uint16_t lid);
  int (*detach_mcast)(ibv_qp*, const ibv_gid*, uint16_t lid);
};

// libibverbs keeps fields of its own behind these two public structures.
struct MrBase : ibv_mr {
  // By these two it knows whether the region's pages were ever kept from forked children.
  enum class Type : uint32_t { kOrdinary, kNull } type = Type::kOrdinary;
  int access = 0;
  uint8_t library_fields[24] = {};
};
struct QpBase : ibv_qp_ex {
  uint8_t library_fields[96] = {};
};

// Opens the device. It owns `command_fd`, and returns null with errno set on failure.
using OpenDevice = ibv_context* (*)(ibv_device* device, int command_fd);

// Offers the driver to the libibverbs that is loading us. If that cannot be done safely it says why
// and returns false, and the program sees no device.
bool RegisterDriver(OpenDevice open, bool allow_untested);

// For OpenDevice. It closes `command_fd` on failure.
ibv_context* NewContext(ibv_device* device, int command_fd, const Operations& operations);
void DeleteContext(ibv_context* context);  // closes its command and async descriptors
// The same in two steps, between which calls on the context and its objects still reach us.
void CloseContext(ibv_context* context);
void FreeContext(ibv_context* context);

// One pointer for the provider's use.
inline void*& DataOf(ibv_context* context) { return *reinterpret_cast<void**>(context + 1); }

// Lets ibv_qp_to_qp_ex accept the QP.
void MarkExtended(QpBase& qp);
// Whether this libibverbs' ibv_qp_ex has wr_atomic_write.
bool HasAtomicWrite();

}  // namespace softrvt::provider::abi
