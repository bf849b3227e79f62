// `touch_target HOW` posts a receive, and touches memory in or near it. The tests compile it as a
// user would, with and without AddressSanitizer.
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

static struct ibv_qp* qp;
static struct ibv_mr* mr;
static char* buffer;
static volatile char loaded;

static void Require(int ok) {
  if (!ok) exit(3);
}

static void ConnectToItself(struct ibv_pd* pd) {
  struct ibv_cq* cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
  struct ibv_qp_init_attr init = {
      .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  qp = ibv_create_qp(pd, &init);
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .path_mtu = IBV_MTU_256,
                             .dest_qp_num = qp->qp_num,
                             .qp_access_flags = IBV_ACCESS_REMOTE_READ,
                             .ah_attr = {.is_global = 1, .port_num = 1},
                             .max_rd_atomic = 1,
                             .max_dest_rd_atomic = 1,
                             .min_rnr_timer = 14,
                             .port_num = 1,
                             .timeout = 18,
                             .retry_cnt = 7,
                             .rnr_retry = 7};
  Require(!ibv_query_gid(pd->context, 1, 0, &attr.ah_attr.grh.dgid));
  Require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attr.qp_state = IBV_QPS_RTR;
  Require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  Require(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void Receive(int offset, uint32_t length) {
  struct ibv_sge sge = {(uintptr_t)buffer + offset, length, mr->lkey};
  struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
  Require(!ibv_post_recv(qp, &wr, &bad));
}

static void Send(enum ibv_wr_opcode opcode, int offset, uint32_t length, int remote_offset) {
  struct ibv_sge sge = {(uintptr_t)buffer + offset, length, mr->lkey};
  struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode}, *bad;
  wr.wr.rdma.remote_addr = (uintptr_t)buffer + remote_offset;
  wr.wr.rdma.rkey = mr->rkey;
  Require(!ibv_post_send(qp, &wr, &bad));
}

static void Await(int completions) {
  for (struct ibv_wc wc = {0}; completions > 0; Require(wc.status == IBV_WC_SUCCESS)) {
    completions -= ibv_poll_cq(qp->send_cq, 1, &wc);
  }
}

static void ShareLegally(void) {
  // The neighbours of a receive are the program's, and so is all of it once it has completed.
  Receive(3, 1000);
  buffer[2] = buffer[1003] = 1;
  Send(IBV_WR_SEND, 2000, 600, 0);
  Await(2);
  memset(buffer, 2, 4096);

  // Two receives share a buffer, and so does a send. One receive stays posted.
  Receive(0, 1000);
  Receive(0, 1000);
  Send(IBV_WR_SEND, 0, 600, 0);
  Await(2);
  loaded = (char)(buffer[0] + buffer[999]);

  // The peer reads a posted receive, and a flush gives that back.
  Receive(1024, 100);
  Send(IBV_WR_RDMA_READ, 3000, 50, 1024);
  Await(1);
  loaded = buffer[3000];
  Require(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
  memset(buffer, 3, 4096);
}

int main(int argc, char** argv) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  struct ibv_pd* pd = ibv_alloc_pd(ibv_open_device(devices[0]));
  ibv_free_device_list(devices);
  buffer = calloc(1, 4096);
  mr = ibv_reg_mr(pd, buffer, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  ConnectToItself(pd);

  const char* how = argv[argc - 1];
  if (!strcmp(how, "store")) {
    Receive(0, 1000);
    buffer[500] = 1;  // guilty of store
  } else if (!strcmp(how, "load")) {
    Send(IBV_WR_SEND, 2000, 0, 0);  // holds up the READ, since there is no receive
    Send(IBV_WR_RDMA_READ, 0, 1000, 2000);
    loaded = buffer[500];  // guilty of load
  } else if (!strcmp(how, "key")) {
    ibv_dereg_mr(mr);
    loaded = (char)mr->lkey;  // guilty of key
  } else if (!strcmp(how, "reuse")) {
    Send(IBV_WR_SEND, 0, 8, 0);
    buffer[0] = 1;
    Receive(2000, 8);
    Await(2);
  } else {
    ShareLegally();
  }
  return 0;
}
