// Bad arguments get the errno of the manual page, and every advertised limit is real.
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

using Refusals = Verbs;

constexpr ibv_gid kIpv6Loopback = {.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr ibv_gid kAnotherHost = {
    .raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 203, 0, 113, 1}};

TEST_F(Refusals, PortsAndGids) {
  ibv_port_attr port = {};
  EXPECT_EQ(ibv_query_port(context, 0, &port), EINVAL);
  EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);
  ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
  ibv_gid gid;
  EXPECT_EQ(ibv_query_gid(context, 1, port.gid_tbl_len - 1, &gid), 0);
  EXPECT_NE(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), 0);
  EXPECT_EQ(device.node_guid, ibv_get_device_guid(context->device));
}

TEST_F(Refusals, Registration) {
  const auto error_of = [&](void* start, size_t length, unsigned access) {
    return ErrnoIfNull(
        ibv_reg_mr_iova2(pd, start, length, reinterpret_cast<uintptr_t>(start), access));
  };
  EXPECT_EQ(error_of(source(), 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(error_of(source(), 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
  EXPECT_EQ(error_of(source(), 8, 1 << 15), EINVAL);
  EXPECT_EQ(error_of(source(), 8, IBV_ACCESS_RELAXED_ORDERING), 0);
  EXPECT_EQ(error_of(nullptr, 8, 0), EFAULT);
  EXPECT_EQ(error_of(nullptr, 0, 0), EINVAL);
  const uint64_t offset = reinterpret_cast<uintptr_t>(source()) % 4096;
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr_iova(pd, source(), 8, offset, 0)), 0);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr_iova(pd, source(), 8, offset ^ 16, 0)), EINVAL);
  EXPECT_EQ(ibv_rereg_mr(mr, 0, nullptr, nullptr, 0, 0), IBV_REREG_MR_ERR_CMD);

  for (const size_t size : {size_t{8192}, size_t{64} << 20}) {
    auto* pages =
        static_cast<char*>(mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_EQ(error_of(pages, size, IBV_ACCESS_REMOTE_READ), 0);
    EXPECT_EQ(error_of(pages, size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    mprotect(pages + size - 4096, 4096, PROT_NONE);
    EXPECT_EQ(error_of(pages, size, IBV_ACCESS_REMOTE_READ), EFAULT);
    munmap(pages, size);
  }
}

TEST_F(Refusals, ObjectsInUse) {
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_srq_init_attr srq_init = {.attr = {4, 1}};
  ibv_qp_init_attr init = QpInit();
  init.send_cq = NewCq(4, channel);
  init.srq = ibv_create_srq(pd, &srq_init);
  ibv_qp* qp = NewQp(init);
  EXPECT_EQ(ibv_destroy_cq(init.send_cq), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(init.srq), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);

  EXPECT_EQ(ibv_destroy_qp(qp), 0);
  EXPECT_EQ(ibv_destroy_cq(init.send_cq), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
  EXPECT_EQ(ibv_dereg_mr(mr), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(init.srq), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), 0);
}

TEST_F(Refusals, WhatIsNotBuiltIsNotAdvertised) {
  EXPECT_FALSE(device.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);

  EXPECT_EQ(ErrnoIfNull(NewQp(QpInit(IBV_QPT_RAW_PACKET))), EOPNOTSUPP);
  ibv_srq_init_attr_ex tags = {.comp_mask = IBV_SRQ_INIT_ATTR_TYPE, .srq_type = IBV_SRQT_TM};
  EXPECT_EQ(ErrnoIfNull(ibv_create_srq_ex(context, &tags)), EOPNOTSUPP);
  ibv_cq_init_attr_ex cq = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG};
  EXPECT_EQ(ErrnoIfNull(ibv_create_cq_ex(context, &cq)), EOPNOTSUPP);
}

TEST_F(Refusals, ModifyQpChangesNothingWhenItFails) {
  a = NewQp(QpInit());
  EXPECT_EQ(MoveTo(a, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(MoveTo(a, IBV_QPS_INIT), EINVAL);
  EXPECT_EQ(MoveTo(a, IBV_QPS_UNKNOWN), EINVAL);
  MoveToInit(a);
  const int mask = RtrMask(IBV_QPT_RC);
  const auto error_of = [&](int given_mask, void (*spoil)(ibv_qp_attr&)) {
    ibv_qp_attr attributes = PathAttributes(0x123456);
    spoil(attributes);
    return ibv_modify_qp(a, &attributes, given_mask);
  };
  EXPECT_EQ(error_of(mask & ~IBV_QP_RQ_PSN, [](auto&) {}), EINVAL);
  EXPECT_EQ(error_of(mask | IBV_QP_QKEY, [](auto&) {}), EINVAL);
  EXPECT_EQ(error_of(mask | IBV_QP_ALT_PATH, [](auto&) {}), EOPNOTSUPP);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.path_mtu = static_cast<ibv_mtu>(6); }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.dest_qp_num = 1 << 24; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.min_rnr_timer = 32; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.max_dest_rd_atomic = 17; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr.grh.sgid_index = 200; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr.port_num = 0; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr = {.port_num = 2}; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr.grh.dgid = {}; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr.grh.dgid = kIpv6Loopback; }), EINVAL);
  EXPECT_EQ(error_of(mask, [](auto& x) { x.ah_attr.grh.dgid = kAnotherHost; }), ENETUNREACH);
  EXPECT_EQ(Query(a).qp_state, IBV_QPS_INIT);
  EXPECT_EQ(Query(a).dest_qp_num, 0U);
  EXPECT_EQ(error_of(mask, [](auto&) {}), 0);
  EXPECT_EQ(Query(a).dest_qp_num, 0x123456U);
}

TEST_F(Refusals, Posts) {
  a = NewQp(QpInit(IBV_QPT_UC));
  EXPECT_EQ(PostReceive(a), EINVAL);
  EXPECT_EQ(Post(a, Request(IBV_WR_SEND, 1)), EINVAL);
  ConnectPair(IBV_QPT_UC);
  EXPECT_EQ(Post(a, Request(IBV_WR_RDMA_READ, 1)), EINVAL);
  EXPECT_EQ(Post(a, Request(IBV_WR_TSO, 1)), EINVAL);
  ibv_send_wr wr = Request(IBV_WR_SEND, 97);
  wr.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(Post(a, wr), EINVAL);
  for (const int count : {-1, 5}) {
    wr = Request(IBV_WR_SEND, 1);
    wr.num_sge = count;
    EXPECT_EQ(Post(a, wr), EINVAL);
  }
  ibv_qp* datagrams = NewQp(QpInit(IBV_QPT_UD));
  Connect(datagrams, 0);
  wr = Request(IBV_WR_SEND, 1);
  wr.wr.ud = {};
  EXPECT_EQ(Post(datagrams, wr), EINVAL);
}

TEST_F(Refusals, AddressHandles) {
  ibv_ah_attr path = PathHere();
  path.port_num = 2;
  EXPECT_EQ(ErrnoIfNull(ibv_create_ah(pd, &path)), EINVAL);
  path = {.port_num = 1};
  EXPECT_EQ(ErrnoIfNull(ibv_create_ah(pd, &path)), EINVAL);
  path.is_global = 1;
  EXPECT_EQ(ErrnoIfNull(ibv_create_ah(pd, &path)), EINVAL);
  path.grh.dgid = kIpv6Loopback;
  EXPECT_EQ(ErrnoIfNull(ibv_create_ah(pd, &path)), EINVAL);
}

TEST_F(Refusals, AControlledQkeyNeedsACapability) {
  a = NewQp(QpInit(IBV_QPT_UD));
  MoveToInit(a);
  std::thread([&] {  // capabilities are a thread's
    __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    ASSERT_EQ(syscall(SYS_capset, &header, none), 0);
    ibv_qp_attr attributes = {.qkey = 0x80000001};
    EXPECT_EQ(ibv_modify_qp(a, &attributes, IBV_QP_QKEY), EPERM);
  })
      .join();
  EXPECT_EQ(Query(a).qkey, kQkey);
}

TEST_F(Refusals, TheChannelOfAnotherContext) {
  ibv_context* other = ibv_open_device(context->device);
  EXPECT_EQ(ErrnoIfNull(NewCq(1, ibv_create_comp_channel(other))), EINVAL);
  ibv_close_device(other);
}

class Limits : public Verbs {
 protected:
  // `make` succeeds exactly `limit` times, and once more after one has been released.
  template <typename Make, typename Release>
  void ExpectLimit(int limit, Make make, Release release) {
    std::vector<decltype(make())> made;
    while (auto* object = made.size() <= static_cast<size_t>(limit) ? make() : nullptr)
      made.push_back(object);
    EXPECT_EQ(errno, ENOMEM);
    ASSERT_EQ(made.size(), static_cast<size_t>(limit));
    ASSERT_EQ(release(made.back()), 0);
    ASSERT_NE(made.back() = make(), nullptr);
    for (auto* object : made) ASSERT_EQ(release(object), 0);
  }
};

TEST_F(Limits, CountsOfObjects) {
  ExpectLimit(device.max_pd - 1, [&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd);
  ExpectLimit(device.max_mr - 1, [&] { return ibv_reg_mr(pd, source(), 1, 0); }, ibv_dereg_mr);
  ExpectLimit(device.max_mw, [&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_1); }, ibv_dealloc_mw);
  ExpectLimit(device.max_cq, [&] { return NewCq(1); }, ibv_destroy_cq);
  ibv_ah_attr path = PathHere();
  ExpectLimit(device.max_ah, [&] { return ibv_create_ah(pd, &path); }, ibv_destroy_ah);
  ibv_srq_init_attr srq = {.attr = {1, 1}};
  ExpectLimit(device.max_srq, [&] { return ibv_create_srq(pd, &srq); }, ibv_destroy_srq);
}

TEST_F(Limits, CountOfQps) {
  ibv_qp_init_attr init = QpInit();
  init.cap = {1, 1, 1, 1};
  std::set<uint32_t> qpns;
  const auto make = [&] {
    ibv_qp* qp = NewQp(init);
    if (qp) qpns.insert(qp->qp_num);
    return qp;
  };
  ExpectLimit(device.max_qp, make, ibv_destroy_qp);
  EXPECT_EQ(qpns.size(), device.max_qp + 1U) << "a freed QPN came straight back";
  EXPECT_EQ(qpns.lower_bound(0x800000), qpns.upper_bound(0x80ffff)) << "those are KDETH's";
}

TEST_F(Limits, SizesOneTooLarge) {
  EXPECT_EQ(ErrnoIfNull(NewCq(0)), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewCq(device.max_cqe + 1)), EINVAL);
  EXPECT_EQ(ErrnoIfNull(NewCq(device.max_cqe)), 0);
  EXPECT_EQ(ErrnoIfNull(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)),
            EINVAL);
  const uint32_t wrs = device.max_qp_wr + 1;
  const uint32_t sges = device.max_sge + 1;
  for (const ibv_qp_cap cap :
       {ibv_qp_cap{wrs}, {1, wrs}, {1, 1, sges}, {1, 1, 1, sges}, {1, 1, 1, 1, 1025}}) {
    ibv_qp_init_attr init = QpInit();
    init.cap = cap;
    EXPECT_EQ(ErrnoIfNull(NewQp(init)), EINVAL);
  }
  for (const ibv_srq_attr sizes :
       {ibv_srq_attr{device.max_srq_wr + 1U, 1}, {1, device.max_srq_sge + 1U}}) {
    ibv_srq_init_attr init = {.attr = sizes};
    EXPECT_EQ(ErrnoIfNull(ibv_create_srq(pd, &init)), EINVAL);
  }
}

TEST_F(Limits, LongestRegion) {
  const size_t size = device.max_mr_size;
  void* space = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED) GTEST_SKIP() << "no room in the address space";
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, space, size, 0)), 0);
  EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, space, size + 1, 0)), EINVAL);
  munmap(space, size);
}

TEST_F(Limits, LongestQueuesFillAndDrain) {
  const uint32_t depth = device.max_qp_wr;
  const ibv_qp_init_attr init = {.send_cq = NewCq(depth),
                                 .recv_cq = NewCq(depth),
                                 .cap = {depth, depth, 1, 1},
                                 .qp_type = IBV_QPT_RC};
  a = NewQp(init);
  b = NewQp(init);
  ConnectPair();
  for (uint32_t i = 0; i < depth; ++i) ASSERT_EQ(PostReceive(b, 8, i), 0);
  EXPECT_EQ(PostReceive(b), ENOMEM);

  std::vector<ibv_send_wr> list(depth + 1, Request(IBV_WR_SEND, 8));
  for (uint32_t i = 0; i < depth; ++i) list[i].next = &list[i + 1];
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a, list.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &list.back());
  for (uint32_t i = 0; i < depth; ++i) {
    ASSERT_EQ(Await(init.send_cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(Await(init.recv_cq).wr_id, i);
  }
}

TEST_F(Limits, MostSgesAndInlineData) {
  ibv_qp_init_attr init = QpInit();
  init.cap = {4, 4, static_cast<uint32_t>(device.max_sge), 1, 1024};
  a = NewQp(init);
  ConnectPair();
  std::vector<ibv_sge> pieces;
  for (int i = 0; i < device.max_sge; ++i) pieces.push_back(Piece(source() + 100 * i, 100));
  ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 1024);
  wr.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(1024));
  wr = Request(IBV_WR_RDMA_WRITE, 0);
  wr.sg_list = pieces.data();
  wr.num_sge = device.max_sge;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(100 * device.max_sge));
}

}  // namespace
}  // namespace softrvt::verbs_test
