// What a program sees of `fail` rules. rules_test.py runs each case with the rules that it needs.
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>
#include <stdexcept>
#include <string>

#include "net/fault/calls.h"
#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

// Each call of net::kCalls is to fail once, with an errno that nothing else gives.
class EveryCall : public Verbs {
 protected:
  void SetUp() override {}
  void TearDown() override {
    for (const net::Call& call : net::kCalls) {
      EXPECT_TRUE(tried_.contains(std::string(call.name))) << call.name;
    }
  }

  // That the second attempt succeeds shows that the first took nothing, and changed no state.
  template <typename Call>
  auto Twice(const std::string& name, Call call) {
    tried_.insert(name);
    errno = 0;
    const auto failed = call();
    const int error = errno;
    const auto result = call();
    if constexpr (std::is_pointer_v<decltype(call())>) {
      EXPECT_EQ(failed, nullptr) << name;
      if (!result) throw std::runtime_error(name + " failed again");
    } else {
      EXPECT_EQ(failed, name.starts_with("rdma_") ? -1 : EXDEV) << name;
      EXPECT_EQ(result, 0) << name;
    }
    EXPECT_EQ(error, EXDEV) << name;
    return result;
  }

  void SetUpObjects();
  void UseDomainsAndSpecialMemory();
  void UseMulticast();
  void UseXrc();
  void PostAndPoll();
  void TearDownObjects();
  void UseTheConnectionManager();
  rdma_cm_id* AwaitEvent(rdma_cm_event_type type);

 private:
  std::set<std::string> tried_;
  ibv_cq* cq_ = nullptr;
  ibv_srq* srq_ = nullptr;
  ibv_mw* mw_ = nullptr;
  ibv_ah* ah_ = nullptr;
  rdma_event_channel* channel_ = nullptr;
};

#define TWICE(call, ...) Twice(#call, [&] { return call(__VA_ARGS__); })

void EveryCall::SetUpObjects() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  context = TWICE(ibv_open_device, devices[0]);
  ibv_free_device_list(devices);
  TWICE(ibv_query_device, context, &device);
  ibv_port_attr port = {};
  TWICE(ibv_query_port, context, 1, &port);
  ibv_values_ex clock = {IBV_VALUES_MASK_RAW_CLOCK};
  TWICE(ibv_query_rt_values_ex, context, &clock);

  pd = TWICE(ibv_alloc_pd, context);
  buffer.resize(2 * kHalf);
  mr = TWICE(ibv_reg_mr, pd, buffer.data(), buffer.size(), kAllAccess);
  Twice("ibv_rereg_mr", [&] {
    const int result =
        ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess);
    return result == IBV_REREG_MR_ERR_CMD ? errno : result;
  });
  mw_ = TWICE(ibv_alloc_mw, pd, IBV_MW_TYPE_1);
  ibv_ah_attr path = PathHere();
  ah_ = TWICE(ibv_create_ah, pd, &path);

  ibv_comp_channel* channel = TWICE(ibv_create_comp_channel, context);
  cq_ = TWICE(ibv_create_cq, context, 4, nullptr, channel, 0);
  TWICE(ibv_resize_cq, cq_, 16);
  TWICE(ibv_req_notify_cq, cq_, 0);
  ibv_srq_init_attr sizes = {.attr = {1, 1}};
  srq_ = TWICE(ibv_create_srq, pd, &sizes);
  TWICE(ibv_modify_srq, srq_, &sizes.attr, IBV_SRQ_MAX_WR);
  TWICE(ibv_query_srq, srq_, &sizes.attr);

  ibv_qp_init_attr init = {
      .send_cq = cq_, .recv_cq = cq_, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  a = TWICE(ibv_create_qp, pd, &init);
  ibv_qp_attr state = {.qp_state = IBV_QPS_RESET};
  TWICE(ibv_modify_qp, a, &state, IBV_QP_STATE);
  TWICE(ibv_query_qp, a, &state, IBV_QP_STATE, &init);
  Connect(a, a->qp_num);
}

void EveryCall::UseDomainsAndSpecialMemory() {
  ibv_td_init_attr thread = {};
  ibv_td* td = TWICE(ibv_alloc_td, context, &thread);
  TWICE(ibv_dealloc_td, td);
  ibv_parent_domain_init_attr members = {ibv_alloc_pd(context)};
  ibv_pd* parent = TWICE(ibv_alloc_parent_domain, context, &members);

  ibv_alloc_dm_attr size = {.length = 8};
  ibv_dm* dm = TWICE(ibv_alloc_dm, context, &size);
  TWICE(ibv_reg_dm_mr, parent, dm, 0, 8, IBV_ACCESS_ZERO_BASED);
  dm = ibv_alloc_dm(context, &size);
  TWICE(ibv_free_dm, dm);
  TWICE(ibv_alloc_null_mr, parent);
  ibv_sge range = Piece(source(), 1);
  range.lkey = ibv_reg_mr(parent, source(), 1, IBV_ACCESS_ON_DEMAND)->lkey;
  TWICE(ibv_advise_mr, parent, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1);
}

void EveryCall::UseMulticast() {
  ibv_qp_init_attr init = QpInit(IBV_QPT_UD);
  ibv_qp* qp = ibv_create_qp(ibv_alloc_pd(context), &init);
  const ibv_gid group = {.raw = {0xff, 0x0e}};
  TWICE(ibv_attach_mcast, qp, &group, 0);
  TWICE(ibv_detach_mcast, qp, &group, 0);
}

void EveryCall::UseXrc() {
  ibv_xrcd_init_attr no_file = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  ibv_xrcd* domain = TWICE(ibv_open_xrcd, context, &no_file);
  TWICE(ibv_close_xrcd, domain);
  domain = ibv_open_xrcd(context, &no_file);
  ibv_qp_init_attr_ex init = {
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  ibv_qp_open_attr wanted = {
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = ibv_create_qp_ex(context, &init)->qp_num,
      .xrcd = domain,
      .qp_type = IBV_QPT_XRC_RECV};
  TWICE(ibv_open_qp, context, &wanted);
}

// Each queue has one slot.
void EveryCall::PostAndPoll() {
  ibv_wc wc = {};
  Twice("ibv_poll_cq", [&] { return -ibv_poll_cq(cq_, 1, &wc); });
  ibv_sge piece = Piece(target(), 1);
  ibv_recv_wr receive = {.sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* bad_receives[2] = {};
  TWICE(ibv_post_recv, a, &receive, &bad_receives[0]);
  TWICE(ibv_post_srq_recv, srq_, &receive, &bad_receives[1]);
  EXPECT_EQ(std::ranges::count(bad_receives, &receive), 2);
  ibv_send_wr send = Request(IBV_WR_SEND, 1);
  ibv_send_wr* bad_send = nullptr;
  TWICE(ibv_post_send, a, &send, &bad_send);
  EXPECT_EQ(bad_send, &send);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Await(cq_).status, IBV_WC_SUCCESS);
  ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                      .bind_info = {mr, piece.addr, 1, IBV_ACCESS_REMOTE_READ}};
  TWICE(ibv_bind_mw, a, mw_, &bind);
  EXPECT_EQ(Await(cq_).opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(ibv_poll_cq(cq_, 1, &wc), 0);
}

void EveryCall::TearDownObjects() {
  TWICE(ibv_destroy_qp, a);
  TWICE(ibv_destroy_srq, srq_);
  TWICE(ibv_destroy_cq, cq_);
  TWICE(ibv_destroy_ah, ah_);
  TWICE(ibv_dealloc_mw, mw_);
  TWICE(ibv_dereg_mr, mr);
  TWICE(ibv_dealloc_pd, pd);
  EXPECT_EQ(ibv_close_device(context), 0);
}

rdma_cm_id* EveryCall::AwaitEvent(rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!IsReadable(channel_->fd, kPatienceMs) || rdma_get_cm_event(channel_, &event) != 0) {
    throw std::runtime_error(std::string("no ") + rdma_event_str(type));
  }
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  rdma_cm_id* id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

void EveryCall::UseTheConnectionManager() {
  channel_ = TWICE(rdma_create_event_channel);
  rdma_cm_id *listener = nullptr, *active = nullptr, *unwanted = nullptr;
  TWICE(rdma_create_id, rdma_create_event_channel(), &listener, nullptr, RDMA_PS_TCP);
  TWICE(rdma_migrate_id, listener, channel_);
  int yes = 1;
  TWICE(rdma_set_option, listener, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &yes, sizeof yes);
  sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  TWICE(rdma_bind_addr, listener, reinterpret_cast<sockaddr*>(&any_port));
  TWICE(rdma_listen, listener, 2);

  ASSERT_EQ(rdma_create_id(channel_, &active, nullptr, RDMA_PS_TCP), 0);
  TWICE(rdma_resolve_addr, active, nullptr, rdma_get_local_addr(listener), kPatienceMs);
  rdma_cm_event* event = nullptr;
  TWICE(rdma_get_cm_event, channel_, &event);
  rdma_ack_cm_event(event);
  TWICE(rdma_resolve_route, active, kPatienceMs);
  AwaitEvent(RDMA_CM_EVENT_ROUTE_RESOLVED);
  ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT};
  int mask = 0;
  TWICE(rdma_init_qp_attr, active, &attributes, &mask);
  rdma_conn_param parameters = {.qp_num = 0x123};  // with a number of ours, it needs no QP
  TWICE(rdma_connect, active, &parameters);
  rdma_cm_id* passive = AwaitEvent(RDMA_CM_EVENT_CONNECT_REQUEST);
  ++parameters.qp_num;
  TWICE(rdma_accept, passive, &parameters);
  AwaitEvent(RDMA_CM_EVENT_CONNECT_RESPONSE);
  TWICE(rdma_notify, passive, IBV_EVENT_COMM_EST);
  AwaitEvent(RDMA_CM_EVENT_ESTABLISHED);
  TWICE(rdma_establish, active);

  ASSERT_EQ(rdma_create_id(channel_, &unwanted, nullptr, RDMA_PS_TCP), 0);
  ASSERT_EQ(rdma_resolve_addr(unwanted, nullptr, rdma_get_local_addr(listener), kPatienceMs), 0);
  ASSERT_EQ(rdma_resolve_route(AwaitEvent(RDMA_CM_EVENT_ADDR_RESOLVED), kPatienceMs), 0);
  ++parameters.qp_num;
  ASSERT_EQ(rdma_connect(AwaitEvent(RDMA_CM_EVENT_ROUTE_RESOLVED), &parameters), 0);
  rdma_cm_id* request = AwaitEvent(RDMA_CM_EVENT_CONNECT_REQUEST);
  TWICE(rdma_reject, request, nullptr, 0);
  AwaitEvent(RDMA_CM_EVENT_REJECTED);

  TWICE(rdma_disconnect, active);
  EXPECT_EQ(AwaitEvent(RDMA_CM_EVENT_DISCONNECTED), passive);
  TWICE(rdma_destroy_id, listener);

  sockaddr_in group = {.sin_family = AF_INET, .sin_addr = {inet_addr("239.0.0.1")}};
  ASSERT_EQ(rdma_create_id(rdma_create_event_channel(), &active, nullptr, RDMA_PS_UDP), 0);
  ASSERT_EQ(rdma_resolve_addr(active, nullptr, reinterpret_cast<sockaddr*>(&group), kPatienceMs),
            0);
  TWICE(rdma_join_multicast, active, reinterpret_cast<sockaddr*>(&group), nullptr);
}

TEST_F(EveryCall, FailsOnceAndLeavesNoTrace) {
  SetUpObjects();
  UseDomainsAndSpecialMemory();
  UseMulticast();
  UseXrc();
  PostAndPoll();
  TearDownObjects();
  UseTheConnectionManager();
}

class Failing : public Verbs {
 protected:
  // The second is unsignaled.
  std::vector<ibv_wc_status> WriteThreeBytes() {
    for (uint64_t i = 0; i < 3; ++i) {
      ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 1);
      wr.wr_id = i;
      wr.send_flags = i == 1 ? 0 : IBV_SEND_SIGNALED;
      sge.addr += i;
      wr.wr.rdma.remote_addr += i;
      EXPECT_EQ(Post(a, wr), 0);
    }
    return {Await(a->send_cq).status, Await(a->send_cq).status, Await(a->send_cq).status};
  }
};

// fail 3rd ibv_reg_mr
TEST_F(Failing, ThirdRegistration) {
  for (const int expected : {0, ENOMEM, 0}) {
    EXPECT_EQ(ErrnoIfNull(ibv_reg_mr(pd, source(), 1, 0)), expected);
  }
}

// fail every ibv_create_comp_channel on softrvt1
TEST_F(Failing, OneDevice) {
  EXPECT_EQ(ErrnoIfNull(ibv_create_comp_channel(context)), 0);
  TearDown();
  device_index = 1;
  SetUp();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(ErrnoIfNull(ibv_create_comp_channel(context)), EMFILE);
}

// fail 1st ibv_wr_complete
TEST_F(Failing, Batch) {
  ibv_qp_init_attr_ex init = {.send_cq = NewCq(),
                              .recv_cq = NewCq(),
                              .cap = {1, 1, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1,
                              .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                              .pd = pd,
                              .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  a = ibv_create_qp_ex(context, &init);
  ConnectPair();
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a);
  for (const int expected : {ENOMEM, 0}) {
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, mr->rkey, reinterpret_cast<uintptr_t>(target()));
    ibv_wr_set_sge(qp, mr->lkey, reinterpret_cast<uintptr_t>(source()), expected ? 2 : 1);
    EXPECT_EQ(ibv_wr_complete(qp), expected);
  }
  EXPECT_EQ(Await(a->send_cq).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(1));
}

// fail 2nd completion with REM_ACCESS_ERR
TEST_F(Failing, RemoteAccess) {
  ConnectPair();
  ASSERT_EQ(PostReceive(a), 0);
  EXPECT_EQ(WriteThreeBytes(),
            (std::vector{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}));
  EXPECT_TRUE(Arrived(1));
  EXPECT_EQ(Await(a->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
  const ibv_async_event event = AwaitAsyncEvent();
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b);
  for (ibv_qp* qp : {a, b}) EXPECT_EQ(Query(qp).qp_state, IBV_QPS_ERR);
}

// fail 2nd completion
TEST_F(Failing, OnlyRequestsThatCouldEndSoCount) {
  ConnectPair(IBV_QPT_UC);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, 0)), IBV_WC_SUCCESS);
  a = NewQp(QpInit());
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Post(a, Request(IBV_WR_RDMA_WRITE, 0)), EINVAL);
  MoveToInit(a);
  ASSERT_EQ(MoveTo(a, IBV_QPS_ERR), 0);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, 0)), IBV_WC_WR_FLUSH_ERR);
  }
  a = b = nullptr;
  ConnectPair();
  EXPECT_EQ(WriteThreeBytes(),
            (std::vector{IBV_WC_SUCCESS, IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR}));
  EXPECT_EQ(Query(b).qp_state, IBV_QPS_RTS);
}

TEST_F(Failing, Injected) {
  for (const int expected : {ENOSPC, EIO}) {
    EXPECT_EQ(ErrnoIfNull(ibv_alloc_pd(context)), 0);
    const std::string command = "softrvt inject " + std::to_string(getpid()) +
                                " 'fail 1st ibv_alloc_pd with " + strerrorname_np(expected) + "'";
    ASSERT_EQ(std::system(command.c_str()), 0);
    EXPECT_EQ(ErrnoIfNull(ibv_alloc_pd(context)), expected);
  }
}

}  // namespace
}  // namespace softrvt::verbs_test
