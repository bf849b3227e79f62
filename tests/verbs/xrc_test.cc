// XRC domains, SRQs and QPs. The protocol's side is in conformance/cases/rc/xrc.rvt.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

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

TEST_F(Xrc, WorksOnlyIfAdvertised) {
  const int expected = device.device_cap_flags & IBV_DEVICE_XRC ? 0 : EOPNOTSUPP;
  EXPECT_EQ(ErrnoIfNull(Open()), expected);
  EXPECT_EQ(ErrnoIfNull(NewQp(QpInit(IBV_QPT_XRC_SEND))), expected);
}

TEST_F(Xrc, LargeTransfersGoThroughTheNamedSrq) {
  ibv_xrcd* domain = Open();
  ConnectInto(domain);
  ibv_cq* cqs[] = {NewCq(), NewCq()};
  ibv_srq* srqs[] = {NewSrq(domain, cqs[0]), NewSrq(Open(), cqs[1])};
  for (ibv_srq* srq : srqs) Supply(srq);
  for (const int i : {1, 0}) {
    ASSERT_EQ(Send(NumberOf(srqs[i]), IBV_WR_SEND, 50'000 + i), IBV_WC_SUCCESS);
    const ibv_wc wc = Await(cqs[i]);
    EXPECT_EQ(wc.byte_len, 50'000U + i);
    EXPECT_EQ(wc.qp_num, b->qp_num);
  }
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    std::memset(target(), 0, kHalf);
    ASSERT_EQ(Send(NumberOf(srqs[0]), opcode, kHalf), IBV_WC_SUCCESS);
    EXPECT_TRUE(Arrived(kHalf));
  }
}

TEST_F(Xrc, AFileHasOneDomainUntilItsLastClose) {
  EXPECT_EQ(ErrnoIfNull(Open(0)), EAGAIN);
  ibv_xrcd* first = Open(O_CREAT | O_EXCL);
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(ErrnoIfNull(Open(O_CREAT | O_EXCL)), EINVAL);
  ibv_xrcd* second = Open(0);
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(ibv_close_xrcd(first), 0);
  EXPECT_EQ(ErrnoIfNull(Open(O_CREAT | O_EXCL)), EINVAL);
  EXPECT_EQ(ibv_close_xrcd(second), 0);
  EXPECT_EQ(ErrnoIfNull(Open(0)), EAGAIN);
  EXPECT_EQ(ErrnoIfNull(Open(context, -2, O_CREAT)), EBADF);
}

TEST_F(Xrc, ANewFileDoesNotInheritADeletedOnesDomain) {
  ASSERT_NE(Open(), nullptr);
  std::fclose(file);
  file = std::tmpfile();
  EXPECT_EQ(ErrnoIfNull(Open(0)), EAGAIN);
}

TEST_F(Xrc, DomainsWithoutAFileAreApart) {
  ConnectInto(Open(context, -1, O_CREAT));
  ibv_xrcd* other = Open(context, -1, O_CREAT);
  EXPECT_EQ(ErrnoIfNull(OpenQp(other, b->qp_num)), EINVAL);
  EXPECT_EQ(Send(NumberOf(NewSrq(other, NewCq()))), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Xrc, WhatIsInUseStays) {
  ibv_xrcd* domain = Open();
  ibv_cq* cq = NewCq();
  ibv_srq* srq = NewSrq(domain, cq);
  EXPECT_EQ(ibv_close_xrcd(domain), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(srq), 0);
  EXPECT_EQ(ibv_destroy_cq(cq), 0);
  b = NewReceiver(domain);
  EXPECT_EQ(ibv_close_xrcd(domain), EBUSY);
  EXPECT_EQ(ibv_destroy_qp(b), 0);
  EXPECT_EQ(ibv_close_xrcd(domain), 0);
}

TEST_F(Xrc, MissingAndMisplacedPartsAreRefused) {
  EXPECT_EQ(ErrnoIfNull(NewSrq(nullptr, NewCq())), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewSrq(Open(), nullptr)), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewQp(QpInit(IBV_QPT_XRC_RECV))), EINVAL);
  ibv_qp_init_attr init = QpInit();
  init.srq = NewSrq(Open(), NewCq());
  EXPECT_EQ(ErrnoIfNull(NewQp(init)), EINVAL);
}

TEST_F(Xrc, AnOpenedQpOutlivesTheContextThatMadeIt) {
  ibv_context* maker = ibv_open_device(context->device);
  ConnectInto(Open(maker, fileno(file), O_CREAT));
  ibv_xrcd* domain = Open(0);
  const uint32_t qpn = b->qp_num;
  b = OpenQp(domain, qpn);
  ASSERT_NE(b, nullptr);
  ibv_close_device(maker);
  EXPECT_EQ(Query(b).dest_qp_num, a->qp_num);
  const uint32_t srqn = NumberOf(NewSrq(domain, NewCq()));
  EXPECT_EQ(Send(srqn, IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);

  ibv_qp* twin = OpenQp(domain, qpn);
  EXPECT_EQ(Send(srqn + 1), IBV_WC_REM_INV_REQ_ERR);
  for (ibv_qp* handle : {b, twin}) EXPECT_EQ(AwaitAsyncEvent().element.qp, handle);
  for (ibv_qp* handle : {b, twin}) EXPECT_EQ(ibv_destroy_qp(handle), 0);
  EXPECT_EQ(ErrnoIfNull(OpenQp(domain, qpn)), EINVAL);
}

// verbs_test.py runs the next two. Each process's first SRQ must have a number of its own.
TEST_F(Xrc, DISABLED_AnotherProcessSharesNothing) {
  int sockets[2] = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
  uint32_t theirs[2] = {};
  const pid_t child = fork();
  close(sockets[child == 0]);
  ibv_srq* srq = NewSrq(Open(), NewCq());
  if (child == 0) {
    const uint32_t own[] = {NumberOf(srq), NewReceiver(Open())->qp_num};
    _exit(write(sockets[0], own, sizeof own) < 0 || read(sockets[0], theirs, 1) != 0);
  }
  ASSERT_EQ(read(sockets[1], theirs, sizeof theirs), 8);
  Supply(srq);
  ConnectInto(Open());
  EXPECT_EQ(ErrnoIfNull(OpenQp(Open(), theirs[1])), EINVAL);
  EXPECT_EQ(Send(theirs[0]), IBV_WC_REM_INV_REQ_ERR);
  close(sockets[1]);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// Without --check it would read freed memory.
TEST_F(Xrc, DISABLED_ClosedDomain) {
  ibv_xrcd* domain = Open();
  ASSERT_EQ(ibv_close_xrcd(domain), 0);
  EXPECT_EQ(ErrnoIfNull(NewSrq(domain, NewCq())), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewReceiver(domain)), EINVAL);
}

}  // namespace
}  // namespace softrvt::verbs_test
