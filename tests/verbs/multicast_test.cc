// Multicast groups within one process. tests/programs/rdma_cm has them between processes.
#include <arpa/inet.h>

#include <cstring>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

constexpr uint32_t kMulticastQpn = 0xffffff;

ibv_gid GidOf(const char* text) {
  ibv_gid gid = {};
  inet_pton(AF_INET6, text, gid.raw);
  return gid;
}

class Multicast : public Verbs {
 protected:
  ibv_qp* NewMember(const ibv_gid& gid) {
    ibv_qp* qp = NewQp(QpInit(IBV_QPT_UD));
    Connect(qp, 0);
    for (int i = 0; i < 8; ++i) EXPECT_EQ(PostReceive(qp), 0);
    EXPECT_EQ(ibv_attach_mcast(qp, &gid, 0), 0);
    return qp;
  }

  void Send(ibv_qp* from, const ibv_gid& gid, uint32_t length, uint32_t qkey = kQkey) {
    ibv_ah_attr path = PathHere();
    path.grh.dgid = gid;
    ibv_send_wr wr = Request(IBV_WR_SEND, length);
    wr.wr.ud = {ibv_create_ah(pd, &path), kMulticastQpn, qkey};
    EXPECT_EQ(Execute(from, wr), IBV_WC_SUCCESS);
  }

  static uint32_t NextLength(ibv_qp* qp) { return Await(qp->recv_cq).byte_len - sizeof(ibv_grh); }

  const ibv_gid group = GidOf("::ffff:239.1.2.3");
};

TEST_F(Multicast, EachMemberGetsOneCopy) {
  for (const ibv_gid& gid : {group, GidOf("ff12:401b::1")}) {
    a = NewMember(gid);
    b = NewMember(gid);
    EXPECT_EQ(ibv_attach_mcast(b, &gid, 0), 0);
    Send(a, gid, 100);
    Send(a, gid, 50, kQkey + 1);
    Send(a, gid, 200);
    for (ibv_qp* member : {a, b}) {
      EXPECT_EQ(Await(member->recv_cq).src_qp, a->qp_num);
      EXPECT_EQ(NextLength(member), 200U);
    }
    EXPECT_TRUE(Arrived(200, sizeof(ibv_grh)));
    // Both an IPv4 header and an IPv6 one end with the destination.
    EXPECT_EQ(std::memcmp(target() + sizeof(ibv_grh) - 4, gid.raw + 12, 4), 0);
  }
}

TEST_F(Multicast, OnlyMembersGetAny) {
  // It has the same hash as `group`, so its port is sent the packets of both.
  const ibv_gid other = GidOf("::ffff:239.1.34.2");
  a = NewMember(group);
  b = NewMember(other);
  Send(a, group, 1);
  EXPECT_EQ(NextLength(a), 1U);
  Send(a, other, 2);
  EXPECT_EQ(NextLength(b), 2U);

  ibv_qp* leaver = NewMember(group);
  ASSERT_EQ(ibv_detach_mcast(leaver, &group, 0), 0);
  Send(a, group, 3);
  EXPECT_EQ(NextLength(a), 3U);
  ASSERT_EQ(ibv_attach_mcast(leaver, &group, 0), 0);
  Send(a, group, 4);
  EXPECT_EQ(NextLength(leaver), 4U);
}

TEST_F(Multicast, Refusals) {
  a = NewMember(group);
  const ibv_gid unicast = PathHere().grh.dgid, other = GidOf("ff0e::1");
  EXPECT_EQ(ibv_attach_mcast(a, &unicast, 0), EINVAL);
  EXPECT_EQ(ibv_detach_mcast(a, &other, 0), EINVAL);
  EXPECT_EQ(ibv_destroy_qp(a), EBUSY);
  EXPECT_EQ(ibv_detach_mcast(a, &group, 0), 0);
  EXPECT_EQ(ibv_destroy_qp(a), 0);

  b = NewQp(QpInit());
  EXPECT_EQ(ibv_attach_mcast(b, &group, 0), EINVAL);
  MoveToInit(b);
  ibv_qp_attr path = PathAttributes(kMulticastQpn);
  path.ah_attr.grh.dgid = group;
  EXPECT_EQ(ibv_modify_qp(b, &path, RtrMask(IBV_QPT_RC)), EINVAL);
}

TEST_F(Multicast, LimitsAreEnforcedAndClosingLeavesEveryGroup) {
  for (int round = 0; round < 2; ++round) {
    ibv_qp_init_attr init = QpInit(IBV_QPT_UD);
    for (int i = 0; i <= device.max_mcast_qp_attach; ++i) {
      ASSERT_EQ(ibv_attach_mcast(NewQp(init), &group, 0),
                i < device.max_mcast_qp_attach ? 0 : ENOMEM);
    }
    a = NewQp(init);
    for (int i = 1; i <= device.max_mcast_grp; ++i) {
      const ibv_gid next = {.global = {htobe64(0xff0eULL << 48), htobe64(i)}};
      ASSERT_EQ(ibv_attach_mcast(a, &next, 0), i < device.max_mcast_grp ? 0 : ENOMEM);
    }
    TearDown();
    SetUp();
  }
}

}  // namespace
}  // namespace softrvt::verbs_test
