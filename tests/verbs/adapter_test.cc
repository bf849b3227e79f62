// The device does what it advertises and no more. profiles_test.py runs these under each profile.
#include <sys/mman.h>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

class Adapter : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
  }
  bool infiniband() const { return port.link_layer == IBV_LINK_LAYER_INFINIBAND; }
  int TryPath(const ibv_ah_attr& path) {
    ibv_qp* qp = NewQp(QpInit());
    MoveToInit(qp);
    ibv_qp_attr attributes = PathAttributes(qp->qp_num);
    attributes.ah_attr = path;
    return ibv_modify_qp(qp, &attributes, RtrMask(IBV_QPT_RC));
  }

  ibv_port_attr port = {};
};

TEST_F(Adapter, IsNoVendors) { EXPECT_EQ(device.vendor_id, 0xffffffU); }

TEST_F(Adapter, SizesAreGrantedUpToTheirLimits) {
  for (const int excess : {0, 1}) {
    const int expected = excess ? EINVAL : 0;
    const uint32_t wrs = device.max_qp_wr + excess, sges = device.max_sge + excess;
    for (const ibv_qp_cap cap : {ibv_qp_cap{wrs}, {1, wrs}, {1, 1, sges}, {1, 1, 1, sges}}) {
      ibv_qp_init_attr init = QpInit();
      init.cap = cap;
      EXPECT_EQ(ErrnoIfNull(NewQp(init)), expected);
    }
    EXPECT_EQ(ErrnoIfNull(NewCq(device.max_cqe + excess)), expected);
    const uint32_t srq_wrs = device.max_srq_wr + excess, srq_sges = device.max_srq_sge + excess;
    for (const ibv_srq_attr sizes : {ibv_srq_attr{srq_wrs, 1}, {1, srq_sges}}) {
      ibv_srq_init_attr init = {.attr = sizes};
      EXPECT_EQ(ErrnoIfNull(ibv_create_srq(pd, &init)), device.max_srq ? expected : EOPNOTSUPP);
    }
  }
}

TEST_F(Adapter, ReadDepthsAndMessageSize) {
  ConnectPair();
  ASSERT_EQ(MoveTo(b, IBV_QPS_SQD), 0);
  ibv_qp_attr depths = {.max_rd_atomic = static_cast<uint8_t>(device.max_qp_init_rd_atom + 1),
                        .max_dest_rd_atomic = static_cast<uint8_t>(device.max_qp_rd_atom + 1)};
  EXPECT_EQ(ibv_modify_qp(b, &depths, IBV_QP_MAX_QP_RD_ATOMIC), EINVAL);
  EXPECT_NE(ibv_modify_qp(b, &depths, IBV_QP_MAX_DEST_RD_ATOMIC), 0);
  EXPECT_EQ(Post(a, Request(IBV_WR_RDMA_WRITE, port.max_msg_sz + 1)), EINVAL);
}

TEST_F(Adapter, CapabilitiesWorkOrAreRefused) {
  ConnectPair();
  EXPECT_EQ(Post(a, Request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8)),
            device.atomic_cap == IBV_ATOMIC_NONE ? EINVAL : 0);
  EXPECT_EQ(ErrnoIfNull(ibv_alloc_mw(pd, IBV_MW_TYPE_2)),
            device.device_cap_flags & IBV_DEVICE_MEM_WINDOW ? 0 : EOPNOTSUPP);

  ibv_device_attr_ex extended = {};
  ASSERT_EQ(ibv_query_device_ex(context, nullptr, &extended), 0);
  ibv_cq_init_attr_ex cq = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  EXPECT_EQ(ErrnoIfNull(ibv_create_cq_ex(context, &cq)),
            extended.completion_timestamp_mask ? 0 : EOPNOTSUPP);

  ibv_srq_init_attr init = {.attr = {1, 1}};
  if (ibv_srq* srq = ibv_create_srq(pd, &init)) {
    init.attr.max_wr = 2;
    EXPECT_EQ(ibv_modify_srq(srq, &init.attr, IBV_SRQ_MAX_WR),
              device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE ? 0 : EINVAL);
  }
}

TEST_F(Adapter, APathNeedsAGidOnlyIfThePortSaysSo) {
  EXPECT_EQ(TryPath({.dlid = port.lid, .port_num = 1}),
            port.flags & IBV_QPF_GRH_REQUIRED ? EINVAL : 0);
  if (infiniband()) {
    EXPECT_EQ(TryPath({.dlid = 0, .port_num = 1}), EINVAL);
  }
}

TEST_F(Adapter, ADatagramSentToALidHasNoGrh) {
  if (!infiniband()) GTEST_SKIP() << "there are no LIDs";
  ConnectPair(IBV_QPT_UD);
  for (ibv_ah_attr path : {ibv_ah_attr{.dlid = port.lid, .port_num = 1}, PathHere()}) {
    ibv_send_wr wr = Request(IBV_WR_SEND, 200);
    wr.wr.ud = {ibv_create_ah(pd, &path), b->qp_num, kQkey};
    ASSERT_EQ(PostReceive(b), 0);
    EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
    ibv_wc wc = Await(b->recv_cq);
    EXPECT_TRUE(Arrived(200, sizeof(ibv_grh)));
    EXPECT_EQ(wc.slid, port.lid);
    EXPECT_EQ(wc.wc_flags, path.is_global ? IBV_WC_GRH : 0);

    wr.wr.ud = {ibv_create_ah_from_wc(pd, &wc, reinterpret_cast<ibv_grh*>(target()), 1), wc.src_qp,
                kQkey};
    ASSERT_EQ(PostReceive(a), 0);
    EXPECT_EQ(Execute(b, wr), IBV_WC_SUCCESS);
    EXPECT_EQ(Await(a->recv_cq).src_qp, b->qp_num);
  }
}

// These need the limits that profiles_test.py gives them.
class Lowered : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    if (device.max_qp != 3) GTEST_SKIP() << "the limits have not been lowered";
  }
};

TEST_F(Lowered, MemlockCountsWholePagesOfEveryContext) {
  constexpr size_t kPage = 4096, kMemlock = 4 << 20;
  ASSERT_EQ(ibv_dereg_mr(mr), 0);
  auto* pages = static_cast<char*>(
      mmap(nullptr, 2 * kMemlock, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ibv_context* other = ibv_open_device(context->device);
  ASSERT_NE(ibv_reg_mr(ibv_alloc_pd(other), pages, kMemlock - kPage, 0), nullptr);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, pages + kPage - 1, 2, 0)), ENOMEM);
  ibv_mr* last = ibv_reg_mr(pd, pages, 1, 0);
  ASSERT_NE(last, nullptr);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, pages, 1, 0)), ENOMEM);
  EXPECT_EQ(ibv_rereg_mr(last, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pages, kPage, 0), 0);
  EXPECT_NE(ibv_rereg_mr(last, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pages, kPage + 1, 0), 0);
  ibv_close_device(other);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, pages, kMemlock - kPage, 0)), 0);
}

TEST_F(Lowered, QpsShareTheResponderResources) {
  ASSERT_EQ(device.max_res_rd_atom, 2 * device.max_qp_rd_atom);
  ConnectPair();
  ibv_qp* third = NewQp(QpInit());
  EXPECT_EQ(ErrnoIfNull(NewQp(QpInit())), ENOMEM);
  MoveToInit(third);
  ibv_qp_attr path = PathAttributes(third->qp_num);
  EXPECT_EQ(ibv_modify_qp(third, &path, RtrMask(IBV_QPT_RC)), ENOMEM);
  ASSERT_EQ(MoveTo(a, IBV_QPS_RESET), 0);
  EXPECT_EQ(ibv_modify_qp(third, &path, RtrMask(IBV_QPT_RC)), 0);
  ASSERT_EQ(ibv_destroy_qp(b), 0);
  Connect(a, a->qp_num);
}

TEST_F(Lowered, AReadTakesFewerSges) {
  ASSERT_EQ(device.max_sge_rd, 1);
  ConnectPair();
  ibv_sge pieces[] = {Piece(target(), 1), Piece(target() + 1, 1)};
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
    ibv_send_wr wr = Request(opcode, 0);
    wr.sg_list = pieces;
    wr.num_sge = 2;
    EXPECT_EQ(Post(a, wr), opcode == IBV_WR_RDMA_READ ? EINVAL : 0);
  }
}

}  // namespace
}  // namespace softrvt::verbs_test
