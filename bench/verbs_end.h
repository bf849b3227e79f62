// What the benchmarks that use verbs share.
#pragma once

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "bench/timing.h"
#include "cli/doctor/plain_verbs.h"

namespace softrvt::bench {

using namespace plain_verbs;

alignas(4096) inline uint8_t buffer[1 << 20];

// One end of some connections to another process, which makes the same calls.
class End {
 public:
  explicit End(int socket) : socket_(socket) {
    peer_address_ = Exchange(reinterpret_cast<uintptr_t>(buffer));
    peer_rkey_ = Exchange(mr_->rkey);
  }

  uint64_t Exchange(uint64_t value = 0) {
    if (write(socket_, &value, 8) != 8 || read(socket_, &value, 8) != 8) Quit("peer", "gone");
    return value;
  }

  std::vector<ibv_qp*> NewQps(uint32_t count, uint32_t depth) {
    std::vector<ibv_qp*> qps(count);
    for (ibv_qp*& qp : qps) {
      qp = CreateQp(pd_, cq_, depth);
      Connect(qp, Exchange(qp->qp_num));
    }
    Exchange();
    return qps;
  }

  void Start(ibv_qp* qp, ibv_wr_opcode opcode, uint32_t bytes, uint64_t wr_id = 0) {
    Post(qp, opcode, mr_, bytes, peer_address_, peer_rkey_, wr_id);
  }

  void PostReceive(ibv_qp* qp) {
    ibv_sge sink = {reinterpret_cast<uintptr_t>(buffer), sizeof buffer, mr_->lkey};
    ibv_recv_wr receive = {.sg_list = &sink, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    Done(ibv_post_recv(qp, &receive, &refused), "ibv_post_recv");
  }

  ibv_wc Await() { return AwaitSuccess(cq_); }

  // Keeps `depth` requests in flight on each QP. Returns how many each completed in the time.
  std::vector<double> Stream(const std::vector<ibv_qp*>& qps, uint32_t depth, uint32_t bytes,
                             double seconds, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    std::vector<double> completed(qps.size());
    const double end = Now() + seconds;
    size_t in_flight = 0;
    for (; in_flight < depth * qps.size(); ++in_flight) {
      Start(qps[in_flight % qps.size()], opcode, bytes, in_flight % qps.size());
    }
    while (in_flight > 0) {
      const uint64_t index = Await().wr_id;
      if (Now() < end) {
        ++completed[index];
        Start(qps[index], opcode, bytes, index);
      } else {
        --in_flight;
      }
    }
    return completed;
  }

  // The median half round trip of a 64-byte SEND, in microseconds.
  double PingPong(ibv_qp* qp, bool serves) {
    std::vector<double> trips(kPings);
    PostReceive(qp);
    Exchange();
    for (double& trip : trips) {
      const double start = Now();
      if (serves) Post(qp, IBV_WR_SEND, mr_, 64);
      if (serves || &trip != &trips.front()) Await();  // a send's completion, and then a receive's
      Await();
      if (&trip != &trips.back()) PostReceive(qp);
      if (!serves) Post(qp, IBV_WR_SEND, mr_, 64);
      trip = Now() - start;
    }
    if (!serves) Await();  // the last reply's own completion
    Exchange();
    return Median(trips) / 2 * 1e6;
  }

 private:
  int socket_;
  ibv_pd* pd_ = OpenFirstDevice();
  ibv_mr* mr_ = Register(pd_, buffer, sizeof buffer);
  ibv_cq* cq_ = Made(ibv_create_cq(pd_->context, 4096, nullptr, nullptr, 0), "ibv_create_cq");
  uint64_t peer_address_;
  uint32_t peer_rkey_;
};

// Runs `role` in a child. Returns the socket to it.
inline int Fork(const std::function<void(End&)>& role) {
  int sockets[2];
  Done(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "socketpair");
  const pid_t child = fork();
  if (child < 0) Quit("fork", std::strerror(errno));
  close(sockets[child == 0 ? 0 : 1]);
  if (child != 0) return sockets[0];
  End end(sockets[1]);
  role(end);
  std::exit(0);
}

inline void RunPair(void (*role)(End&, bool measures)) {
  End end(Fork([role](End& peer) { role(peer, false); }));
  role(end, true);
}

inline bool ChildrenSucceed() {
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return false;
  }
  return true;
}

}  // namespace softrvt::bench
