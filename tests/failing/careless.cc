// Makes seven calls that can fail, from six places. With the argument "flawed" it mishandles three:
// one by a crash, one by a hang, and one in a way that only the checker sees.
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace {

template <typename Object>
Object* Need(Object* object) {
  if (!object) std::exit(3);
  return object;
}

// Overruns a CQ with flushed receives.
void CleanUpBadly(ibv_qp* qp) {
  ibv_qp_attr next = {.qp_state = IBV_QPS_INIT, .port_num = 1};
  ibv_modify_qp(qp, &next, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  next.qp_state = IBV_QPS_ERR;
  ibv_modify_qp(qp, &next, IBV_QP_STATE);
  ibv_recv_wr receive = {};
  ibv_recv_wr* bad = nullptr;
  for (int i = 0; i < 2; ++i) ibv_post_recv(qp, &receive, &bad);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  const bool flawed = mode == "flawed";
  ibv_context* context = Need(ibv_open_device(ibv_get_device_list(nullptr)[0]));
  ibv_pd* pd = ibv_alloc_pd(context);
  if (!flawed) Need(pd);
  ibv_cq* cq = ibv_create_cq(pd->context, 1, nullptr, nullptr, 0);
  while (!cq && flawed) pause();
  ibv_qp_init_attr init = {
      .send_cq = Need(cq), .recv_cq = cq, .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = Need(ibv_create_qp(pd, &init));
  static char buffer[64];
  for (int i = 0; i < 2; ++i) Need(ibv_reg_mr(pd, buffer, sizeof buffer, 0));
  const ibv_mr* last = ibv_reg_mr(pd, buffer, sizeof buffer, 0);
  if ((!last && flawed) || mode == "always-overrun") CleanUpBadly(qp);
  Need(last);
}
