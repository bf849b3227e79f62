// Each kind of work request and queue, between two QPs of this process.
#include <cstring>
#include <utility>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

uint64_t WordAt(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

using Transfers = Verbs;

TEST_F(Transfers, SendAndWriteWithImmediateOnRcAndUc) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    a = b = nullptr;
    ConnectPair(type);
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
      std::memset(target(), 0, kHalf);
      ASSERT_EQ(PostReceive(b, kHalf, 7), 0);
      ibv_send_wr wr = Request(opcode, 10'000);
      wr.imm_data = htobe32(0x01020304);
      EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
      const ibv_wc wc = Await(b->recv_cq);
      EXPECT_EQ(wc.opcode,
                opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
      EXPECT_EQ(wc.wr_id, 7U);
      EXPECT_EQ(wc.qp_num, b->qp_num);
      EXPECT_EQ(wc.byte_len, 10'000U);
      EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_IMM);
      EXPECT_EQ(wc.imm_data, wr.imm_data);
      EXPECT_TRUE(Arrived(10'000));
    }
  }
}

TEST_F(Transfers, LargeWriteAndRead) {
  ConnectPair();
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    std::memset(target(), 0, kHalf);
    EXPECT_EQ(Execute(a, Request(opcode, kHalf)), IBV_WC_SUCCESS);
    EXPECT_TRUE(Arrived(kHalf));
  }
}

TEST_F(Transfers, Atomics) {
  ConnectPair();
  const uint64_t start = WordAt(source());
  ibv_send_wr wr = Request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  wr.wr.atomic.compare_add = 5;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_EQ(WordAt(target()), start);

  wr = Request(IBV_WR_ATOMIC_CMP_AND_SWP, 8);
  wr.wr.atomic.swap = 99;
  for (const uint64_t guess : {start, start + 5}) {
    wr.wr.atomic.compare_add = guess;
    EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
    EXPECT_EQ(WordAt(target()), start + 5);
  }
  EXPECT_EQ(WordAt(source()), 99U);
}

TEST_F(Transfers, RegionWithAnIova) {
  ConnectPair();
  ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 100);
  const uint64_t iova = 0x5000 + AddressOf(target()) % 4096;
  wr.wr.rdma = {iova + 0x10, ibv_reg_mr_iova(pd, target(), 4096, iova, kAllAccess)->rkey};
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100, 0x10));
}

TEST_F(Transfers, ReregistrationMovesARegionAndChangesItsRights) {
  ConnectPair();
  ibv_mr* region = ibv_reg_mr(pd, source(), 8, 0);
  const uint32_t rkey = region->rkey;
  EXPECT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                         IBV_ACCESS_REMOTE_WRITE),
            IBV_REREG_MR_ERR_CMD);
  const int both = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS;
  ASSERT_EQ(ibv_rereg_mr(region, both, nullptr, target(), 100, kAllAccess), 0);
  ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 100);
  wr.wr.rdma.rkey = rkey;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100));

  ibv_pd* other = ibv_alloc_pd(context);
  ASSERT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0), 0);
  EXPECT_EQ(ibv_dealloc_pd(other), EBUSY);
  EXPECT_EQ(region->rkey, rkey);
  EXPECT_EQ(Execute(a, wr), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Transfers, DatagramCanBeAnsweredFromItsGrh) {
  ConnectPair(IBV_QPT_UD);
  ibv_ah_attr path = PathHere();
  path.grh.traffic_class = 0x68;
  ibv_send_wr wr = Request(IBV_WR_SEND, 200);
  wr.wr.ud = {ibv_create_ah(pd, &path), b->qp_num, kQkey};
  ASSERT_EQ(PostReceive(b), 0);
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  ibv_wc wc = Await(b->recv_cq);
  EXPECT_EQ(wc.byte_len, 200 + sizeof(ibv_grh));
  EXPECT_TRUE(Arrived(200, sizeof(ibv_grh)));
  ibv_ah_attr back = {};
  ASSERT_EQ(ibv_init_ah_from_wc(context, 1, &wc, reinterpret_cast<ibv_grh*>(target()), &back), 0);
  EXPECT_EQ(back.grh.traffic_class, path.grh.traffic_class);

  wr.wr.ud = {ibv_create_ah_from_wc(pd, &wc, reinterpret_cast<ibv_grh*>(target()), 1), wc.src_qp,
              kQkey};
  ASSERT_EQ(PostReceive(a), 0);
  EXPECT_EQ(Execute(b, wr), IBV_WC_SUCCESS);
  EXPECT_EQ(Await(a->recv_cq).src_qp, b->qp_num);
}

TEST_F(Transfers, ResizedCqKeepsItsCompletions) {
  ibv_qp_init_attr init = QpInit();
  init.recv_cq = NewCq(3);
  a = NewQp(init);
  MoveToInit(a);
  ASSERT_EQ(MoveTo(a, IBV_QPS_ERR), 0);
  for (uint64_t id = 0; id < 3; ++id) ASSERT_EQ(PostReceive(a, 1, id), 0);
  EXPECT_EQ(ibv_resize_cq(a->recv_cq, 2), EINVAL);
  ASSERT_EQ(ibv_resize_cq(a->recv_cq, 50), 0);
  EXPECT_EQ(a->recv_cq->cqe, 50);
  for (uint64_t id = 3; id < 50; ++id) ASSERT_EQ(PostReceive(a, 1, id), 0);
  ibv_wc wcs[64];
  ASSERT_EQ(ibv_poll_cq(a->recv_cq, 64, wcs), 50);
  for (uint64_t id = 0; id < 50; ++id) EXPECT_EQ(wcs[id].wr_id, id);
}

TEST_F(Transfers, ResetTakesOnlyThatQpsCompletionsOutOfTheCq) {
  const ibv_qp_init_attr init = QpInit();
  a = NewQp(init);
  b = NewQp(init);
  ConnectPair();
  for (ibv_qp* qp : {a, b}) ASSERT_EQ(MoveTo(qp, IBV_QPS_ERR), 0);
  for (uint64_t id = 0; id < 4; ++id) ASSERT_EQ(PostReceive(id % 2 ? b : a, 1, id), 0);
  ASSERT_EQ(MoveTo(a, IBV_QPS_RESET), 0);
  ibv_wc wcs[4];
  ASSERT_EQ(ibv_poll_cq(init.recv_cq, 4, wcs), 2);
  EXPECT_EQ(wcs[0].wr_id, 1U);
  EXPECT_EQ(wcs[1].wr_id, 3U);
}

class Windows : public Verbs {
 protected:
  ibv_mw_bind_info OverTarget() { return {mr, AddressOf(target()), 100, IBV_ACCESS_REMOTE_WRITE}; }
  ibv_wc_status WriteWith(uint32_t rkey) {
    ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 100);
    wr.wr.rdma.rkey = rkey;
    return Execute(a, wr);
  }
  uint32_t BindType2() {
    ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    ibv_send_wr wr = Request(IBV_WR_BIND_MW, 0);
    wr.bind_mw = {window, ibv_inc_rkey(window->rkey), OverTarget()};
    EXPECT_EQ(Execute(b, wr), IBV_WC_SUCCESS);
    EXPECT_EQ(window->rkey, wr.bind_mw.rkey);
    EXPECT_EQ(WriteWith(window->rkey), IBV_WC_SUCCESS);
    return window->rkey;
  }
};

TEST_F(Windows, Type1HoldsItsRegionUntilItGoes) {
  ConnectPair();
  ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
  ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = OverTarget()};
  ASSERT_EQ(ibv_bind_mw(b, window, &bind), 0);
  EXPECT_EQ(Await(b->send_cq).opcode, IBV_WC_BIND_MW);
  const uint32_t rkey = window->rkey;
  EXPECT_EQ(WriteWith(rkey), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100));
  ASSERT_EQ(ibv_dereg_mr(mr), EBUSY);
  EXPECT_EQ(ibv_dealloc_mw(window), 0);
  EXPECT_EQ(WriteWith(rkey), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

TEST_F(Windows, Type2InvalidatedLocally) {
  ConnectPair();
  const uint32_t rkey = BindType2();
  ibv_send_wr wr = Request(IBV_WR_LOCAL_INV, 0);
  wr.invalidate_rkey = rkey;
  EXPECT_EQ(Execute(b, wr), IBV_WC_SUCCESS);
  EXPECT_EQ(WriteWith(rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, Type2InvalidatedByThePeer) {
  ConnectPair();
  const uint32_t rkey = BindType2();
  ASSERT_EQ(PostReceive(b), 0);
  ibv_send_wr wr = Request(IBV_WR_SEND_WITH_INV, 8);
  wr.invalidate_rkey = rkey;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  const ibv_wc wc = Await(b->recv_cq);
  EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_INV);
  EXPECT_EQ(wc.invalidated_rkey, rkey);
  EXPECT_EQ(WriteWith(rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, RC_70_Type1CannotBeInvalidated) {
  ConnectPair();
  ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
  ibv_mw_bind bind = {.bind_info = OverTarget()};
  ASSERT_EQ(ibv_bind_mw(b, window, &bind), 0);
  ASSERT_EQ(PostReceive(b), 0);
  ibv_send_wr wr = Request(IBV_WR_SEND_WITH_INV, 8);
  wr.invalidate_rkey = window->rkey;
  EXPECT_EQ(Execute(a, wr), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(Await(b->recv_cq).status, IBV_WC_LOC_ACCESS_ERR);
  a = b = nullptr;
  ConnectPair();
  EXPECT_EQ(WriteWith(window->rkey), IBV_WC_SUCCESS);
}

class Extended : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    ibv_cq_init_attr_ex cq_init = {.cqe = 16,
                                   .wc_flags = uint64_t{IBV_WC_STANDARD_FLAGS} |
                                               IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                               IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
    cq = ibv_create_cq_ex(context, &cq_init);
    ASSERT_NE(cq, nullptr);
    ibv_qp_init_attr_ex init = {.send_cq = ibv_cq_ex_to_cq(cq),
                                .recv_cq = NewCq(),
                                .cap = {4, 1, 2, 1, 64},
                                .qp_type = IBV_QPT_RC,
                                .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                .pd = pd,
                                .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE |
                                                  IBV_QP_EX_WITH_ATOMIC_WRITE |
                                                  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
    a = ibv_create_qp_ex(context, &init);
    ConnectPair();
    qp = ibv_qp_to_qp_ex(a);
    ASSERT_NE(qp, nullptr);
    qp->wr_flags = IBV_SEND_SIGNALED;
  }

  void BuildWrite(size_t offset, uint32_t length) {
    ibv_wr_rdma_write(qp, mr->rkey, AddressOf(target() + offset));
    ibv_wr_set_sge(qp, mr->lkey, AddressOf(source() + offset), length);
  }

  uint64_t DeviceClock() {
    ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    EXPECT_EQ(ibv_query_rt_values_ex(context, &values), 0);
    return values.raw_clock.tv_nsec;
  }

  ibv_cq_ex* cq = nullptr;
  ibv_qp_ex* qp = nullptr;
};

TEST_F(Extended, BatchOfSgesInlineDataAndAtomicWrite) {
  EXPECT_EQ(ibv_qp_to_qp_ex(b), nullptr);
  std::vector<uint8_t> scratch(source() + 100, source() + 160);
  const ibv_data_buf pieces[] = {{scratch.data(), 20}, {scratch.data() + 20, 40}};
  ibv_wr_start(qp);
  BuildWrite(0, 100);
  ibv_wr_rdma_write(qp, mr->rkey, AddressOf(target() + 100));
  ibv_wr_set_inline_data_list(qp, 2, pieces);
  std::ranges::fill(scratch, 0);
  ibv_wr_atomic_write(qp, mr->rkey, AddressOf(target() + 160), source() + 160);
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  for (const auto opcode : {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_ATOMIC_WRITE}) {
    EXPECT_EQ(Await(a->send_cq).opcode, opcode);
  }
  EXPECT_TRUE(Arrived(168));
}

TEST_F(Extended, FailedOrAbortedBatchPostsNothing) {
  ibv_wr_start(qp);
  for (int i = 0; i < 5; ++i) BuildWrite(0, 100);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  ibv_wr_start(qp);
  BuildWrite(0, 100);
  BuildWrite(0, 100);
  ibv_wr_set_inline_data(qp, source(), 65);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  ibv_wr_start(qp);
  BuildWrite(0, 100);
  ibv_wr_atomic_fetch_add(qp, mr->rkey, AddressOf(source()), 1);
  ibv_wr_set_sge(qp, mr->lkey, AddressOf(target() + 4), 8);  // only the engine minds the alignment
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  ibv_wr_start(qp);
  BuildWrite(0, 100);
  ibv_wr_abort(qp);

  EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, 10)), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(10));
}

TEST_F(Extended, TimestampsNeverGoBackwards) {
  ASSERT_EQ(MoveTo(a, IBV_QPS_ERR), 0);  // so that a batch is flushed at one instant
  ibv_poll_cq_attr none = {};
  uint64_t latest = 0;
  for (int round = 0; round < 200; ++round) {
    ibv_wr_start(qp);
    for (int i = 0; i < 4; ++i) BuildWrite(0, 1);
    ASSERT_EQ(ibv_wr_complete(qp), 0);
    ASSERT_EQ(ibv_start_poll(cq, &none), 0);
    do {
      const uint64_t time = ibv_wc_read_completion_wallclock_ns(cq);
      EXPECT_GE(time, std::exchange(latest, time));
      EXPECT_EQ(ibv_wc_read_completion_wallclock_ns(cq), time);
    } while (ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
  }
}

TEST_F(Extended, PollingReadsFieldsAndTimestamps) {
  ibv_poll_cq_attr none = {};
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);
  const uint64_t before = DeviceClock();
  const time_t wall_before = time(nullptr);
  ibv_send_wr wr = Request(IBV_WR_RDMA_READ, 300);
  wr.wr_id = 42;
  ASSERT_EQ(Post(a, wr), 0);
  ASSERT_TRUE(Eventually([&] { return ibv_start_poll(cq, &none) == 0; }));
  EXPECT_EQ(cq->wr_id, 42U);
  EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RDMA_READ);
  EXPECT_EQ(ibv_wc_read_byte_len(cq), 300U);
  EXPECT_EQ(ibv_wc_read_qp_num(cq), a->qp_num);
  EXPECT_GT(ibv_wc_read_completion_ts(cq), before);
  EXPECT_LT(ibv_wc_read_completion_ts(cq), DeviceClock());
  EXPECT_NEAR(ibv_wc_read_completion_wallclock_ns(cq) / 1e9, wall_before, kPatienceMs / 1e3);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
}

}  // namespace
}  // namespace softrvt::verbs_test
