// Completion channels, async events, and progress while the program makes no verbs call.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/verbs/fixture.h"

namespace softrvt::verbs_test {
namespace {

class Channels : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    channel = ibv_create_comp_channel(context);
    ASSERT_NE(channel, nullptr);
    ibv_qp_init_attr init = QpInit();
    init.recv_cq = NewCq(256, channel);
    b = NewQp(init);
    ConnectPair();
  }

  // When this returns, b has completed the receive.
  void Deliver(unsigned flags = 0) {
    ASSERT_EQ(PostReceive(b), 0);
    ibv_send_wr wr = Request(IBV_WR_SEND, 8);
    wr.send_flags |= flags;
    ASSERT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  }

  ibv_cq* TakeEvent(bool acknowledge = true) {
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    if (!IsReadable(channel->fd) || ibv_get_cq_event(channel, &cq, &cq_context) != 0)
      return nullptr;
    EXPECT_EQ(cq_context, static_cast<Verbs*>(this));
    if (acknowledge) ibv_ack_cq_events(cq, 1);
    return cq;
  }

  ibv_comp_channel* channel = nullptr;
};

TEST_F(Channels, OneEventForEachArming) {
  Deliver();
  EXPECT_EQ(TakeEvent(), nullptr);
  ASSERT_EQ(ibv_req_notify_cq(b->recv_cq, 0), 0);
  Deliver();
  Deliver();
  EXPECT_EQ(TakeEvent(), b->recv_cq);
  EXPECT_EQ(TakeEvent(), nullptr);

  ASSERT_EQ(ibv_req_notify_cq(b->recv_cq, /*solicited_only=*/1), 0);
  Deliver();
  EXPECT_EQ(TakeEvent(), nullptr);
  Deliver(IBV_SEND_SOLICITED);
  EXPECT_EQ(TakeEvent(), b->recv_cq);
}

TEST_F(Channels, EdgeTriggeredEpollOnANonBlockingDuplicate) {
  const int copy = dup(channel->fd);
  ASSERT_EQ(fcntl(copy, F_SETFL, O_NONBLOCK), 0);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  EXPECT_EQ(ibv_get_cq_event(channel, &cq, &cq_context), -1);
  EXPECT_EQ(errno, EAGAIN);

  const int epoll = epoll_create1(0);
  epoll_event event = {.events = EPOLLIN | EPOLLET};
  ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, copy, &event), 0);
  for (int round = 0; round < 50; ++round) {
    ASSERT_EQ(ibv_req_notify_cq(b->recv_cq, 0), 0);
    ASSERT_EQ(PostReceive(b), 0);
    ASSERT_EQ(Post(a, Request(IBV_WR_SEND, 8)), 0);
    ASSERT_EQ(epoll_wait(epoll, &event, 1, kPatienceMs), 1);
    ASSERT_EQ(TakeEvent(), b->recv_cq);
    ASSERT_EQ(Await(b->recv_cq).status, IBV_WC_SUCCESS);
  }
  close(epoll);
  close(copy);
}

TEST_F(Channels, NoEventIsLostWhenThousandsGoUnread) {
  constexpr int kEvents = 5000;
  ASSERT_EQ(MoveTo(b, IBV_QPS_ERR), 0);
  for (int i = 0; i < kEvents; ++i) {
    ASSERT_EQ(ibv_req_notify_cq(b->recv_cq, 0), 0);
    ASSERT_EQ(PostReceive(b), 0);
    ASSERT_EQ(Await(b->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
  }
  int events = 0;
  while (TakeEvent()) ++events;
  EXPECT_EQ(events, kEvents);
}

TEST_F(Channels, DestroyingACqWithdrawsItsUnreadEventsAndAwaitsTheOthers) {
  ibv_cq* cq = b->recv_cq;
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(ibv_req_notify_cq(cq, 0), 0);
    Deliver();
  }
  ASSERT_EQ(TakeEvent(/*acknowledge=*/false), cq);
  ASSERT_EQ(ibv_destroy_qp(b), 0);

  std::atomic<bool> destroyed = false;
  std::thread destroyer([&] { destroyed = ibv_destroy_cq(cq) == 0; });
  EXPECT_TRUE(Eventually([&] { return !IsReadable(channel->fd); }));
  usleep(20'000);
  EXPECT_FALSE(destroyed);
  ibv_ack_cq_events(cq, 1);
  destroyer.join();
  EXPECT_TRUE(destroyed);
}

using AsyncEvents = Verbs;

TEST_F(AsyncEvents, AccessErrorAtTheResponder) {
  ConnectPair();
  EXPECT_FALSE(IsReadable(context->async_fd));
  ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, 8);
  wr.wr.rdma.rkey ^= 1;
  EXPECT_EQ(Execute(a, wr), IBV_WC_REM_ACCESS_ERR);
  const ibv_async_event event = AwaitAsyncEvent();
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b);
  EXPECT_EQ(Query(b).qp_state, IBV_QPS_ERR);
}

TEST_F(AsyncEvents, EstablishedThenDrained) {
  a = NewQp(QpInit());
  b = NewQp(QpInit());
  Connect(a, b->qp_num);
  MoveToInit(b);
  ibv_qp_attr attributes = PathAttributes(a->qp_num);
  ASSERT_EQ(ibv_modify_qp(b, &attributes, RtrMask(IBV_QPT_RC)), 0);
  EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_SUCCESS);
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_COMM_EST);

  attributes = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(a, &attributes, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_SQ_DRAINED);
}

TEST_F(AsyncEvents, CqOverrun) {
  ibv_qp_init_attr init = QpInit();
  init.recv_cq = NewCq(1);
  a = NewQp(init);
  MoveToInit(a);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(PostReceive(a), 0);
  ASSERT_EQ(MoveTo(a, IBV_QPS_ERR), 0);
  const ibv_async_event event = AwaitAsyncEvent();
  EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, init.recv_cq);
  ibv_wc wc;
  EXPECT_EQ(ibv_poll_cq(init.recv_cq, 1, &wc), 1);
  EXPECT_LT(ibv_poll_cq(init.recv_cq, 1, &wc), 0);
}

TEST_F(AsyncEvents, SrqLimitAndLastWqe) {
  ibv_srq_init_attr srq_init = {.attr = {2, 1}};
  ibv_qp_init_attr init = QpInit();
  ibv_srq* srq = init.srq = ibv_create_srq(pd, &srq_init);
  b = NewQp(init);
  ConnectPair();
  ibv_srq_attr sizes = {.max_wr = 3, .srq_limit = 4};
  EXPECT_EQ(ibv_modify_srq(srq, &sizes, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), EINVAL);
  for (uint64_t id = 0; id < 2; ++id) ASSERT_EQ(PostReceive(b, 8, id), 0);
  EXPECT_EQ(PostReceive(b), ENOMEM);
  sizes.srq_limit = 3;
  ASSERT_EQ(ibv_modify_srq(srq, &sizes, IBV_SRQ_MAX_WR), 0);
  ASSERT_EQ(PostReceive(b, 8, 2), 0);
  ASSERT_EQ(ibv_modify_srq(srq, &sizes, IBV_SRQ_LIMIT), 0);

  EXPECT_EQ(Execute(a, Request(IBV_WR_SEND, 8)), IBV_WC_SUCCESS);
  EXPECT_EQ(Await(b->recv_cq).wr_id, 0U);
  const ibv_async_event event = AwaitAsyncEvent();
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, srq);
  ASSERT_EQ(ibv_query_srq(srq, &sizes), 0);
  EXPECT_EQ(sizes.max_wr, 3U);
  EXPECT_EQ(sizes.srq_limit, 0U);

  ASSERT_EQ(MoveTo(b, IBV_QPS_ERR), 0);
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_F(AsyncEvents, UnreadOnesGoWithTheirQp) {
  ibv_srq_init_attr srq_init = {.attr = {1, 1}};
  ibv_qp_init_attr init = QpInit();
  init.srq = ibv_create_srq(pd, &srq_init);
  a = NewQp(init);
  b = NewQp(init);
  ConnectPair();
  for (ibv_qp* qp : {a, b}) ASSERT_EQ(MoveTo(qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(ibv_destroy_qp(a), 0);
  EXPECT_EQ(AwaitAsyncEvent().element.qp, b);
  EXPECT_FALSE(IsReadable(context->async_fd));
}

class Progress : public Verbs {
 protected:
  // Connects `a` to a QP of a forked child, which runs `child` on it and then exits. The child goes
  // on using the inherited context and PD. Returns its rkey.
  uint32_t ConnectToChild(const std::function<void()>& child) {
    int pipe_ends[2];
    EXPECT_EQ(pipe(pipe_ends), 0);
    a = NewQp(QpInit());
    uint32_t names[2] = {};
    if ((child_ = fork()) == 0) {
      mr = ibv_reg_mr(pd, buffer.data(), buffer.size(), kAllAccess);
      b = NewQp(QpInit());
      Connect(b, a->qp_num);
      EXPECT_EQ(PostReceive(a), EIO);
      EXPECT_EQ(ibv_destroy_qp(a), 0);
      names[0] = b->qp_num;
      names[1] = mr->rkey;
      if (write(pipe_ends[1], names, sizeof names) > 0) child();
      _exit(HasFailure());
    }
    close(pipe_ends[1]);
    EXPECT_GT(read(pipe_ends[0], names, sizeof names), 0);
    close(pipe_ends[0]);
    Connect(a, names[0]);
    return names[1];
  }

  int ChildStatus() const {
    int status = -1;
    waitpid(child_, &status, 0);
    return status;
  }

  pid_t child_ = 0;
};

TEST_F(Progress, OneSidedOperationsReachASleepingTarget) {
  const uint32_t rkey = ConnectToChild([&] {
    ibv_wc wc;
    for (int i = 0; i < 1000; ++i) ibv_poll_cq(b->recv_cq, 1, &wc);  // the thread steps back
    sleep(2 * kPatienceMs / 1000);
  });
  ibv_send_wr wr = Request(IBV_WR_RDMA_WRITE, kHalf);
  wr.wr.rdma.rkey = rkey;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  wr = Request(IBV_WR_RDMA_READ, kHalf);
  wr.wr.rdma = {reinterpret_cast<uintptr_t>(target()), rkey};
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(kHalf));
  wr = Request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  wr.wr.atomic.rkey = rkey;
  EXPECT_EQ(Execute(a, wr), IBV_WC_SUCCESS);
  ASSERT_GT(child_, 0);  // kill(-1) would reach every process of the user
  kill(child_, SIGTERM);
  EXPECT_EQ(ChildStatus(), SIGTERM);
}

// A program that always replies at once has its ACKs held for the reply. The last has none.
TEST_F(Progress, LastAckLeavesWhenThePeerExitsAtOnce) {
  constexpr int kRounds = 200;
  ConnectToChild([&] {
    for (int round = 0; round <= kRounds && !HasFailure(); ++round) {
      EXPECT_EQ(PostReceive(b), 0);
      if (round > 0) Execute(b, Request(IBV_WR_SEND, 8));
      EXPECT_EQ(Await(b->recv_cq).status, IBV_WC_SUCCESS);
    }
  });
  for (int round = 0; round < kRounds; ++round) {
    ASSERT_EQ(PostReceive(a), 0);
    ASSERT_EQ(Execute(a, Request(IBV_WR_SEND, 8)), IBV_WC_SUCCESS);
    ASSERT_EQ(Await(a->recv_cq).status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(Execute(a, Request(IBV_WR_SEND, 8)), IBV_WC_SUCCESS);
  EXPECT_EQ(ChildStatus(), 0);
}

TEST_F(Progress, BurstOfPostsLeavesWithoutAPoll) {
  ConnectPair();
  ibv_wc wc;
  for (int i = 0; i < 10'000; ++i) ASSERT_EQ(ibv_poll_cq(a->send_cq, 1, &wc), 0);
  for (uint32_t length = 1; length <= 10; ++length) {
    ASSERT_EQ(Post(a, Request(IBV_WR_RDMA_WRITE, length)), 0);
  }
  EXPECT_TRUE(Eventually([&] { return __atomic_load_n(target() + 9, __ATOMIC_ACQUIRE) != 0; }));
}

TEST_F(Progress, IdleProcessIsNeverWoken) {
  ConnectPair();
  EXPECT_EQ(Execute(a, Request(IBV_WR_RDMA_WRITE, kHalf)), IBV_WC_SUCCESS);
  EXPECT_TRUE(Eventually([] {
    rusage before;
    rusage after;
    getrusage(RUSAGE_SELF, &before);
    usleep(300'000);
    getrusage(RUSAGE_SELF, &after);
    const bool spun = after.ru_nivcsw > before.ru_nivcsw ||
                      after.ru_stime.tv_sec > before.ru_stime.tv_sec ||
                      after.ru_stime.tv_usec - before.ru_stime.tv_usec > 20'000;
    return !spun && after.ru_nvcsw - before.ru_nvcsw == 1;  // this thread's own sleep
  }));
}

using Descriptors = Verbs;

TEST_F(Descriptors, DuplicatesOfTheNodeStayDevicesUntilClosed) {
  const auto is_device = [](int fd) {
    struct stat status = {};
    return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode);
  };
  const int node = open("/dev/infiniband/uverbs0", O_RDWR);
  const int copies[] = {dup(node), fcntl(node, F_DUPFD, 700), dup2(node, 800), dup3(node, 801, 0)};
  close(node);
  for (const int copy : copies) EXPECT_TRUE(is_device(copy));

  const int other = epoll_create1(0);
  EXPECT_FALSE(is_device(dup2(other, 800)));
  EXPECT_EQ(close_range(801, 801, 0), 0);
  EXPECT_FALSE(is_device(fcntl(other, F_DUPFD, 801)));
  for (const int copy : copies) close(copy);
  close(other);
}

}  // namespace
}  // namespace softrvt::verbs_test
