// The least that a small verbs program needs. Any failure ends the program, with the reason.
#pragma once

#include <infiniband/verbs.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace softrvt::plain_verbs {

[[noreturn]] inline void Quit(const char* step, const char* reason) {
  std::fprintf(stderr, "%s: %s\n", step, reason);
  std::exit(1);
}

template <typename T>
T* Made(T* object, const char* verb) {
  if (object == nullptr) Quit(verb, std::strerror(errno));
  return object;
}

inline void Done(int error, const char* verb) {
  if (error != 0) Quit(verb, std::strerror(error > 0 ? error : errno));
}

// To a QP of this host, for SENDs, WRITEs and READs.
inline void Connect(ibv_qp* qp, uint32_t peer_qpn) {
  ibv_port_attr port{};
  Done(ibv_query_port(qp->context, 1, &port), "ibv_query_port");
  ibv_qp_attr attributes = {.path_mtu = port.active_mtu,
                            .dest_qp_num = peer_qpn,
                            .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                            .ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1},
                            .max_rd_atomic = 16,
                            .max_dest_rd_atomic = 16,
                            .port_num = 1,
                            .timeout = 14,
                            .retry_cnt = 7,
                            .rnr_retry = 7};
  Done(ibv_query_gid(qp->context, 1, 0, &attributes.ah_attr.grh.dgid), "ibv_query_gid");
  const auto enter = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    Done(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
  };
  enter(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
  enter(IBV_QPS_RTR, IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN |
                         IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC);
  enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                         IBV_QP_MAX_QP_RD_ATOMIC);
}

inline ibv_pd* OpenFirstDevice() {
  ibv_device* device = *Made(ibv_get_device_list(nullptr), "ibv_get_device_list");
  if (device == nullptr) Quit("ibv_get_device_list", "no device");
  return Made(ibv_alloc_pd(Made(ibv_open_device(device), "ibv_open_device")), "ibv_alloc_pd");
}

inline ibv_mr* Register(ibv_pd* pd, void* memory, size_t bytes) {
  constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  return Made(ibv_reg_mr(pd, memory, bytes, kAccess), "ibv_reg_mr");
}

inline ibv_qp* CreateQp(ibv_pd* pd, ibv_cq* cq, uint32_t depth) {
  ibv_qp_init_attr shape = {.send_cq = cq,
                            .recv_cq = cq,
                            .cap = {depth, depth, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1};
  return Made(ibv_create_qp(pd, &shape), "ibv_create_qp");
}

// Uses the start of `mr`. A WRITE or READ reaches `address`.
inline void Post(ibv_qp* qp, ibv_wr_opcode opcode, const ibv_mr* mr, uint32_t bytes,
                 uint64_t address = 0, uint32_t rkey = 0, uint64_t wr_id = 0) {
  ibv_sge source = {reinterpret_cast<uintptr_t>(mr->addr), bytes, mr->lkey};
  ibv_send_wr request = {.wr_id = wr_id, .sg_list = &source, .num_sge = 1, .opcode = opcode};
  request.wr.rdma = {address, rkey};
  ibv_send_wr* refused = nullptr;
  Done(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

inline ibv_wc AwaitSuccess(ibv_cq* cq) {
  ibv_wc completion{};
  while (ibv_poll_cq(cq, 1, &completion) == 0) continue;
  if (completion.status != IBV_WC_SUCCESS) Quit("completion", ibv_wc_status_str(completion.status));
  return completion;
}

}  // namespace softrvt::plain_verbs
