// XRC domains that several processes share (RC-110).
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <memory>

#include "tests/verbs/xrc_fixture.h"

namespace softrvt::verbs_test {
namespace {

// One end of a conversation between a test and its child.
class Line {
 public:
  explicit Line(int socket) : socket_(socket) {}
  Line(const Line&) = delete;
  ~Line() { close(socket_); }

  void Tell(uint32_t value = 0) const { EXPECT_EQ(write(socket_, &value, sizeof value), 4); }
  uint32_t Hear() const {
    uint32_t value = 0;
    EXPECT_TRUE(IsReadable(socket_, kPatienceMs) && read(socket_, &value, sizeof value) == 4);
    return value;
  }

 private:
  int socket_;
};

struct Child : Line {
  Child(int socket, pid_t process) : Line(socket), pid(process) {}
  ~Child() {
    if (pid != 0) Kill();
  }
  // Its own checks decide its status.
  void Join() { EXPECT_EQ(Reap(), 0); }
  void Kill() {
    kill(pid, SIGKILL);
    Reap();
  }
  int Reap() {
    int status = -1;
    waitpid(std::exchange(pid, 0), &status, 0);
    return status;
  }

  pid_t pid;
};

class SharedXrc : public Xrc {
 protected:
  // The child has its own registration of its copy of the buffer, at the same address.
  std::unique_ptr<Child> Fork(const std::function<void(const Line&)>& body) {
    int sockets[2] = {};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    std::fflush(nullptr);
    const pid_t pid = fork();
    close(sockets[pid == 0]);
    if (pid != 0) return std::make_unique<Child>(sockets[1], pid);
    mr = ibv_reg_mr(pd, buffer.data(), buffer.size(), kAllAccess);
    body(Line(sockets[0]));
    std::fflush(nullptr);
    _exit(HasFailure());
  }

  struct Member {
    std::unique_ptr<Child> child;
    uint32_t srqn = 0;
    uint32_t rkey = 0;
  };
  // A process with an SRQ in the file's domain. It runs `then` on the test's word.
  Member Join(const std::function<void(const Line&, ibv_srq*, ibv_cq*)>& then) {
    Member member = {Fork([&](const Line& parent) {
      ibv_cq* cq = NewCq();
      ibv_srq* srq = NewSrq(Open(), cq);
      parent.Tell(NumberOf(srq));
      parent.Tell(mr->rkey);
      parent.Hear();
      then(parent, srq, cq);
    })};
    member.srqn = member.child->Hear();
    member.rkey = member.child->Hear();
    return member;
  }
  Member JoinIdly() {
    return Join([](const Line&, ibv_srq*, ibv_cq*) {});
  }

  ibv_send_wr RequestFor(uint32_t srqn, uint32_t rkey, ibv_wr_opcode opcode, uint32_t length) {
    ibv_send_wr wr = Request(opcode, length);
    wr.qp_type.xrc.remote_srqn = srqn;
    (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? wr.wr.atomic.rkey : wr.wr.rdma.rkey) = rkey;
    return wr;
  }
  ibv_wc_status Write(const Member& to) {
    return Execute(a, RequestFor(to.srqn, to.rkey, IBV_WR_RDMA_WRITE, 100));
  }
};

TEST_F(SharedXrc, AFileHasADomainWhileAnyProcessHasItOpen) {
  const auto child = Fork([&](const Line& parent) {
    EXPECT_NE(Open(O_CREAT | O_EXCL), nullptr);
    parent.Tell();
    parent.Hear();
  });
  child->Hear();
  EXPECT_EQ(ErrnoIfNull(Open(O_CREAT | O_EXCL)), EINVAL);
  ibv_xrcd* domain = Open(0);
  ASSERT_NE(domain, nullptr);
  EXPECT_EQ(ibv_close_xrcd(domain), 0);
  EXPECT_EQ(ErrnoIfNull(Open(O_CREAT | O_EXCL)), EINVAL);
  child->Kill();
  EXPECT_EQ(ErrnoIfNull(Open(0)), EAGAIN);
}

TEST_F(SharedXrc, OneOfSeveralExclusiveOpeningsWins) {
  std::unique_ptr<Child> children[4];
  for (auto& child : children) {
    child = Fork([&](const Line& parent) {
      parent.Hear();
      parent.Tell(Open(O_CREAT | O_EXCL) != nullptr);
      parent.Hear();
    });
  }
  uint32_t winners = 0;
  for (const auto& child : children) child->Tell();
  for (const auto& child : children) winners += child->Hear();
  EXPECT_EQ(winners, 1U);
}

// Each process must get its own messages, once and in order, with all in flight together.
TEST_F(SharedXrc, OneQpFeedsTheSrqsOfThreeProcesses) {
  constexpr uint32_t kRounds = 20, kLength = 10'000;
  const auto receive = [&](ibv_srq* srq, ibv_cq* cq) {
    for (uint32_t round = 0; round < kRounds; ++round) {
      Supply(srq);
      const ibv_wc wc = Await(cq);
      ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
      EXPECT_EQ(wc.byte_len, kLength + round);
      EXPECT_TRUE(Arrived(wc.byte_len));
      EXPECT_EQ(wc.qp_num, wc.imm_data);
    }
  };
  const auto serve = [&](const Line& parent, ibv_srq* srq, ibv_cq* cq) {
    receive(srq, cq);
    parent.Hear();
  };
  const Member members[] = {Join(serve), Join(serve)};
  ibv_xrcd* domain = Open();
  ConnectInto(domain);
  ibv_cq* cq = NewCq();
  ibv_srq* srq = NewSrq(domain, cq);
  for (const Member& member : members) member.child->Tell();
  for (uint32_t round = 0; round < kRounds; ++round) {
    for (const uint32_t srqn : {members[0].srqn, NumberOf(srq), members[1].srqn}) {
      ibv_send_wr wr = RequestFor(srqn, 0, IBV_WR_SEND_WITH_IMM, kLength + round);
      wr.imm_data = b->qp_num;
      ASSERT_EQ(Post(a, wr), 0);
    }
  }
  receive(srq, cq);
  for (uint32_t i = 0; i < 3 * kRounds; ++i) ASSERT_EQ(Await(a->send_cq).status, IBV_WC_SUCCESS);
  for (const Member& member : members) {
    member.child->Tell();
    member.child->Join();
  }
}

TEST_F(SharedXrc, ReadsAndWritesReachTheMemoryOfTheSrqsProcess) {
  const Member member = Join([&](const Line&, ibv_srq*, ibv_cq*) { EXPECT_TRUE(Arrived(kHalf)); });
  ConnectInto(Open());
  ASSERT_EQ(Execute(a, RequestFor(member.srqn, member.rkey, IBV_WR_RDMA_WRITE, kHalf)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(target()[0], 0);
  ASSERT_EQ(Execute(a, RequestFor(member.srqn, member.rkey, IBV_WR_RDMA_READ, kHalf)),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(Arrived(kHalf));
  member.child->Tell();
  member.child->Join();
}

TEST_F(SharedXrc, AtomicsThatAlternateBetweenProcessesExecuteOnce) {
  constexpr size_t kRounds = 30;
  std::memset(source(), 0, sizeof(uint64_t));
  const Member members[] = {JoinIdly(), JoinIdly()};
  ConnectInto(Open());
  for (size_t i = 0; i < 2 * kRounds; ++i) {
    const Member& member = members[i % 2];
    ibv_send_wr wr = RequestFor(member.srqn, member.rkey, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    wr.wr.atomic.compare_add = 1;
    sge.addr += 8 * i;
    ASSERT_EQ(Post(a, wr), 0);
  }
  for (size_t i = 0; i < 2 * kRounds; ++i) {
    ASSERT_EQ(Await(a->send_cq).status, IBV_WC_SUCCESS);
    uint64_t before = 0;
    std::memcpy(&before, target() + 8 * i, sizeof before);
    EXPECT_EQ(before, i / 2);
  }
}

TEST_F(SharedXrc, AnotherFilesSrqIsRefused) {
  const Member member = JoinIdly();
  std::fclose(file);
  file = std::tmpfile();
  ConnectInto(Open());
  EXPECT_EQ(Write(member), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_QP_REQ_ERR);
  EXPECT_EQ(Query(b).qp_state, IBV_QPS_ERR);
}

TEST_F(SharedXrc, TheQpOutlivesTheProcessOfAnSrq) {
  const Member members[] = {JoinIdly(), JoinIdly()};
  ConnectInto(Open());
  ASSERT_EQ(Write(members[0]), IBV_WC_SUCCESS);
  members[0].child->Kill();
  EXPECT_EQ(Write(members[1]), IBV_WC_SUCCESS);
  EXPECT_EQ(Write(members[0]), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(SharedXrc, AQpWorksAgainAfterAFailureAndAReset) {
  const Member member = JoinIdly();
  ConnectInto(Open());
  ASSERT_EQ(Write(member), IBV_WC_SUCCESS);
  EXPECT_EQ(Execute(a, RequestFor(member.srqn, member.rkey ^ 1, IBV_WR_RDMA_WRITE, 100)),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_QP_ACCESS_ERR);
  for (ibv_qp* qp : {a, b}) ASSERT_EQ(MoveTo(qp, IBV_QPS_RESET), 0);
  ConnectPair();
  EXPECT_EQ(Write(member), IBV_WC_SUCCESS);
}

TEST_F(SharedXrc, AnotherProcessOpensConnectsAndKeepsTheQp) {
  ibv_xrcd* domain = Open();
  b = NewReceiver(domain);
  a = NewQp(QpInit(IBV_QPT_XRC_SEND));
  const uint32_t qpn = b->qp_num, srqn = NumberOf(NewSrq(domain, NewCq()));
  const auto child = Fork([&](const Line& parent) {
    ibv_xrcd* own = Open(0);
    EXPECT_EQ(ErrnoIfNull(OpenQp(own, a->qp_num)), EINVAL);
    EXPECT_EQ(ErrnoIfNull(OpenQp(Open(context, -1, O_CREAT), qpn)), EINVAL);
    ibv_qp* opened = OpenQp(own, qpn);
    ASSERT_NE(opened, nullptr);
    Connect(opened, a->qp_num);
    EXPECT_EQ(Query(opened).ah_attr.is_global, 1);
    parent.Tell();
    EXPECT_EQ(AwaitAsyncEvent().element.qp, opened);
    EXPECT_EQ(Query(opened).qp_state, IBV_QPS_ERR);
    EXPECT_EQ(ibv_destroy_qp(opened), 0);
    parent.Hear();
  });
  child->Hear();
  EXPECT_EQ(Query(b).dest_qp_num, a->qp_num);
  ASSERT_EQ(ibv_destroy_qp(b), 0);
  Connect(a, qpn);
  EXPECT_EQ(Send(srqn, IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);
  EXPECT_EQ(Send(srqn + 1), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(Eventually([&] {
    ibv_qp* again = OpenQp(domain, qpn);
    return !again || ibv_destroy_qp(again) != 0;
  }));
  child->Tell();
  child->Join();
}

TEST_F(SharedXrc, AnOpenedQpFailsWhenItsMakerIsGone) {
  const auto maker = Fork([&](const Line& parent) {
    ibv_qp* qp = NewReceiver(Open());
    MoveToInit(qp);
    parent.Tell(qp->qp_num);
    parent.Hear();
  });
  const uint32_t qpn = maker->Hear();
  b = OpenQp(Open(0), qpn);
  ASSERT_NE(b, nullptr);
  EXPECT_EQ(b->state, IBV_QPS_INIT);
  maker->Kill();
  EXPECT_EQ(AwaitAsyncEvent().event_type, IBV_EVENT_QP_FATAL);
  EXPECT_EQ(Query(b).qp_state, IBV_QPS_ERR);
  EXPECT_EQ(MoveTo(b, IBV_QPS_RESET), 0);
  EXPECT_EQ(ibv_destroy_qp(b), 0);
}

// Disabled because it waits for ten seconds; verbs_test.py runs it in virtual time.
TEST_F(SharedXrc, DISABLED_AStoppedMakerHangsNobody) {
  const auto maker = Fork([&](const Line& parent) {
    parent.Tell(NewReceiver(Open())->qp_num);
    pause();
  });
  const uint32_t qpn = maker->Hear();
  b = OpenQp(Open(0), qpn);
  ASSERT_NE(b, nullptr);
  kill(maker->pid, SIGSTOP);
  ASSERT_EQ(waitpid(maker->pid, nullptr, WUNTRACED), maker->pid);
  ibv_qp_attr attributes = {};
  ibv_qp_init_attr init = {};
  EXPECT_EQ(ibv_query_qp(b, &attributes, IBV_QP_STATE, &init), ETIMEDOUT);
  kill(maker->pid, SIGCONT);
  MoveToInit(b);
  EXPECT_EQ(Query(b).qp_state, IBV_QPS_INIT);
  EXPECT_EQ(ibv_destroy_qp(b), 0);
}

}  // namespace
}  // namespace softrvt::verbs_test
