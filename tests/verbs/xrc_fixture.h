// The verbs fixture, with a file for an XRC domain and short ways to use one.
#pragma once

#include <fcntl.h>

#include <cstdio>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {

class Xrc : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    ASSERT_NE(file, nullptr);
  }
  void TearDown() override {
    Verbs::TearDown();
    if (file) std::fclose(file);
  }

  static ibv_xrcd* Open(ibv_context* in, int fd, int flags) {
    ibv_xrcd_init_attr init = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
    return ibv_open_xrcd(in, &init);
  }
  ibv_xrcd* Open(int flags = O_CREAT) { return Open(context, fileno(file), flags); }

  ibv_srq* NewSrq(ibv_xrcd* domain, ibv_cq* cq) {
    ibv_srq_init_attr_ex init = {.attr = {4, 1},
                                 .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                              IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                 .srq_type = IBV_SRQT_XRC,
                                 .pd = pd,
                                 .xrcd = domain,
                                 .cq = cq};
    return ibv_create_srq_ex(context, &init);
  }
  static uint32_t NumberOf(ibv_srq* srq) {
    uint32_t number = 0;
    EXPECT_EQ(ibv_get_srq_num(srq, &number), 0);
    return number;
  }
  void Supply(ibv_srq* srq) {
    ibv_sge piece = Piece(target(), kHalf);
    ibv_recv_wr wr = {.sg_list = &piece, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_srq_recv(srq, &wr, &bad), 0);
  }

  static ibv_qp* NewReceiver(ibv_xrcd* domain) {
    ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
    return ibv_create_qp_ex(domain->context, &init);
  }
  static ibv_qp* OpenQp(ibv_xrcd* domain, uint32_t qpn) {
    ibv_qp_open_attr wanted = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = qpn,
        .xrcd = domain,
        .qp_type = IBV_QPT_XRC_RECV};
    return ibv_open_qp(domain->context, &wanted);
  }
  // `a` sends to `b`.
  void ConnectInto(ibv_xrcd* domain) {
    b = NewReceiver(domain);
    ConnectPair(IBV_QPT_XRC_SEND);
  }
  ibv_wc_status Send(uint32_t srqn, ibv_wr_opcode opcode = IBV_WR_SEND, uint32_t length = 100) {
    ibv_send_wr wr = Request(opcode, length);
    wr.qp_type.xrc.remote_srqn = srqn;
    return Execute(a, wr);
  }

  std::FILE* file = std::tmpfile();
};

}  // namespace softrvt::verbs_test
