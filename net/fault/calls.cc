#include "net/fault/calls.h"

#include <cerrno>

namespace softrvt::net {

std::span<const Call> AllCalls() {
  static constexpr Call kCalls[] = {
      {"ibv_open_device", ENOMEM},
      {"ibv_alloc_pd", ENOMEM},
      {"ibv_reg_mr", ENOMEM},
      {"ibv_rereg_mr", ENOMEM},
      {"ibv_alloc_mw", ENOMEM},
      {"ibv_bind_mw", ENOMEM},
      {"ibv_create_cq", ENOMEM},
      {"ibv_resize_cq", ENOMEM},
      {"ibv_create_srq", ENOMEM},
      {"ibv_create_qp", ENOMEM},
      {"ibv_create_ah", ENOMEM},
      {"ibv_post_send", ENOMEM},
      {"ibv_post_recv", ENOMEM},
      {"ibv_post_srq_recv", ENOMEM},
      {"rdma_create_id", ENOMEM},
      {"rdma_resolve_route", ENOMEM},
      {"rdma_connect", ENOMEM},
      {"rdma_accept", ENOMEM},
      {"ibv_create_comp_channel", EMFILE},
      {"rdma_create_event_channel", EMFILE},
      {"ibv_modify_qp", EINVAL},
      {"ibv_modify_srq", EINVAL},
      {"rdma_bind_addr", EADDRINUSE},
      {"rdma_listen", EADDRINUSE},
      {"rdma_resolve_addr", ENODEV},
  };
  return kCalls;
}

}  // namespace softrvt::net
