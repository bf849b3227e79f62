// XRC domains, SRQs and QPs. The protocol's side is in conformance/cases/rc/xrc.rvt.
#include <cstring>

#include "tests/verbs/xrc_fixture.h"

namespace softrvt::verbs_test {
namespace {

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

// Without --check it would read freed memory.
TEST_F(Xrc, DISABLED_ClosedDomain) {
  ibv_xrcd* domain = Open();
  ASSERT_EQ(ibv_close_xrcd(domain), 0);
  EXPECT_EQ(ErrnoIfNull(NewSrq(domain, NewCq())), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewReceiver(domain)), EINVAL);
}

}  // namespace
}  // namespace softrvt::verbs_test
