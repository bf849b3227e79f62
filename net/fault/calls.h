// The verbs and rdma_cm calls that a `fail` rule can name: those that reach the device.
#pragma once

#include <algorithm>
#include <cerrno>
#include <string_view>

namespace softrvt::net {

struct Call {
  std::string_view name;
  int usual_error;  // how it most often fails on Linux
  // --fail-each tries these. There is little that a program can do about the others.
  bool sets_up_or_posts = true;
};

inline constexpr Call kCalls[] = {
    {"ibv_open_device", ENOMEM},
    {"ibv_query_device", EIO},
    {"ibv_query_port", EIO},
    {"ibv_query_rt_values_ex", EOPNOTSUPP, false},
    {"ibv_alloc_pd", ENOMEM},
    {"ibv_dealloc_pd", EBUSY, false},
    {"ibv_alloc_td", ENOMEM},
    {"ibv_dealloc_td", EBUSY, false},
    {"ibv_alloc_parent_domain", ENOMEM},
    {"ibv_alloc_dm", ENOMEM},
    {"ibv_free_dm", EBUSY, false},
    {"ibv_reg_dm_mr", ENOMEM},
    {"ibv_alloc_null_mr", ENOMEM},
    {"ibv_reg_mr", ENOMEM},
    {"ibv_advise_mr", ENOMEM},
    {"ibv_rereg_mr", ENOMEM},
    {"ibv_dereg_mr", EBUSY, false},
    {"ibv_alloc_mw", ENOMEM},
    {"ibv_bind_mw", ENOMEM},
    {"ibv_dealloc_mw", EIO, false},
    {"ibv_create_comp_channel", EMFILE},
    {"ibv_create_cq", ENOMEM},
    {"ibv_resize_cq", ENOMEM},
    {"ibv_req_notify_cq", EIO},
    {"ibv_poll_cq", EIO, false},
    {"ibv_destroy_cq", EBUSY, false},
    {"ibv_open_xrcd", ENOMEM},
    {"ibv_close_xrcd", EBUSY, false},
    {"ibv_create_srq", ENOMEM},
    {"ibv_modify_srq", EINVAL},
    {"ibv_query_srq", EIO},
    {"ibv_destroy_srq", EBUSY, false},
    {"ibv_create_qp", ENOMEM},
    {"ibv_open_qp", ENOMEM},
    {"ibv_modify_qp", EINVAL},
    {"ibv_query_qp", EIO},
    {"ibv_destroy_qp", EBUSY, false},
    {"ibv_create_ah", ENOMEM},
    {"ibv_destroy_ah", EIO, false},
    {"ibv_attach_mcast", ENOMEM},
    {"ibv_detach_mcast", EINVAL, false},
    {"ibv_post_send", ENOMEM},
    {"ibv_post_recv", ENOMEM},
    {"ibv_post_srq_recv", ENOMEM},

    {"rdma_create_event_channel", EMFILE},
    {"rdma_create_id", ENOMEM},
    {"rdma_set_option", EINVAL},
    {"rdma_migrate_id", EINVAL},
    {"rdma_bind_addr", EADDRINUSE},
    {"rdma_listen", EADDRINUSE},
    {"rdma_resolve_addr", ENODEV},
    {"rdma_resolve_route", ENOMEM},
    {"rdma_init_qp_attr", EINVAL},
    {"rdma_connect", ENOMEM},
    {"rdma_accept", ENOMEM},
    {"rdma_establish", EINVAL},
    {"rdma_reject", EINVAL, false},
    {"rdma_notify", EINVAL, false},
    {"rdma_join_multicast", ENOMEM},
    {"rdma_get_cm_event", EINTR, false},
    {"rdma_disconnect", EINVAL, false},
    {"rdma_destroy_id", EINVAL, false},
};

// Other ways to make one of those calls, which share its count.
inline constexpr struct {
  std::string_view name, call;
} kCallVariants[] = {
    {"ibv_query_device_ex", "ibv_query_device"},
    {"ibv_reg_mr_iova", "ibv_reg_mr"},
    {"ibv_create_cq_ex", "ibv_create_cq"},
    {"ibv_start_poll", "ibv_poll_cq"},
    {"ibv_create_srq_ex", "ibv_create_srq"},
    {"ibv_create_qp_ex", "ibv_create_qp"},
    {"ibv_create_ah_from_wc", "ibv_create_ah"},
    {"ibv_wr_complete", "ibv_post_send"},
    {"rdma_create_srq", "ibv_create_srq"},
    {"rdma_create_qp", "ibv_create_qp"},
    {"ibv_reg_mr_ex", "ibv_reg_mr"},
    {"rdma_join_multicast_ex", "rdma_join_multicast"},
};

// Null if there is none.
constexpr const Call* FindCall(std::string_view name) {
  const Call* call = std::ranges::find(kCalls, name, &Call::name);
  return call == std::end(kCalls) ? nullptr : call;
}

}  // namespace softrvt::net
