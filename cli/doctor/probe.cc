// Moves a mebibyte between two QPs through the stock libibverbs, for `softrvt doctor`. It is a
// program of its own so that `softrvt` starts, and can say so, where libibverbs is missing.
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace {

constexpr uint32_t kWords = 1 << 18;
constexpr unsigned kPatienceSeconds = 20;

alignas(4096) struct {
  uint32_t source[kWords];
  uint32_t sink[kWords];
} memory;

[[noreturn]] void Quit(const char* step, const char* reason) {
  std::fprintf(stderr, "%s: %s\n", step, reason);
  std::exit(1);
}

template <typename T>
T* Made(T* object, const char* verb) {
  if (object == nullptr) Quit(verb, std::strerror(errno));
  return object;
}

void Done(int error, const char* verb) {
  if (error != 0) Quit(verb, std::strerror(error > 0 ? error : errno));
}

void Connect(ibv_qp* qp, const ibv_qp* peer) {
  ibv_port_attr port{};
  Done(ibv_query_port(qp->context, 1, &port), "ibv_query_port");
  ibv_qp_attr attributes = {.path_mtu = port.active_mtu,
                            .dest_qp_num = peer->qp_num,
                            .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                            .ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1},
                            .port_num = 1,
                            .timeout = 14,
                            .retry_cnt = 7};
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

void Write(ibv_qp* qp, const ibv_mr* mr) {
  ibv_sge source = {reinterpret_cast<uintptr_t>(memory.source), sizeof memory.source, mr->lkey};
  ibv_send_wr request = {.sg_list = &source,
                         .num_sge = 1,
                         .opcode = IBV_WR_RDMA_WRITE,
                         .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {reinterpret_cast<uintptr_t>(memory.sink), mr->rkey};
  ibv_send_wr* refused = nullptr;
  Done(ibv_post_send(qp, &request, &refused), "ibv_post_send");
  ibv_wc completion{};
  while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0) usleep(100);
  if (completion.status != IBV_WC_SUCCESS) Quit("WRITE", ibv_wc_status_str(completion.status));
}

}  // namespace

int main() {
  alarm(kPatienceSeconds);
  ibv_device* device = *Made(ibv_get_device_list(nullptr), "ibv_get_device_list");
  if (device == nullptr) Quit("ibv_get_device_list", "no device");
  ibv_context* context = Made(ibv_open_device(device), "ibv_open_device");
  ibv_pd* pd = Made(ibv_alloc_pd(context), "ibv_alloc_pd");
  constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  const ibv_mr* mr = Made(ibv_reg_mr(pd, &memory, sizeof memory, kAccess), "ibv_reg_mr");
  ibv_cq* cq = Made(ibv_create_cq(context, 1, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp_init_attr shape = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* requester = Made(ibv_create_qp(pd, &shape), "ibv_create_qp");
  ibv_qp* responder = Made(ibv_create_qp(pd, &shape), "ibv_create_qp");
  Connect(responder, requester);
  Connect(requester, responder);

  std::iota(memory.source, memory.source + kWords, 1);
  Write(requester, mr);
  if (std::memcmp(memory.source, memory.sink, sizeof memory.sink) != 0) {
    Quit("WRITE", "the bytes that arrived are not those that were sent");
  }
}
