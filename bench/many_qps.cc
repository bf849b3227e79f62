// Measures what perftest cannot, between processes of one host. Prints "name value" lines.
//
//   many_qps busy     bandwidth and fairness of 1,000 QPs, beside one
//   many_qps idle     what 10,000 idle QPs cost in memory, CPU and another QP's latency
//   many_qps incast   eight senders into one receiver; read the result in --stats
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <string_view>
#include <vector>

#include "cli/doctor/plain_verbs.h"

namespace softrvt::bench {
namespace {

using namespace plain_verbs;

constexpr uint32_t kMessageBytes = 256 << 10;  // the least that TID RDMA carries
constexpr double kStreamSeconds = 3;

alignas(4096) uint8_t buffer[kMessageBytes];

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double ResidentBytes() {
  double size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize();
}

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

  void Write(ibv_qp* qp, uint32_t bytes, uint64_t wr_id = 0) {
    Post(qp, IBV_WR_RDMA_WRITE, mr_, bytes, peer_address_, peer_rkey_, wr_id);
  }

  ibv_wc Await() { return AwaitSuccess(cq_); }

  // Keeps `depth` WRITEs in flight on each QP. Returns how many each completed in the time.
  std::vector<double> Stream(const std::vector<ibv_qp*>& qps, uint32_t depth) {
    std::vector<double> completed(qps.size());
    const double end = Now() + kStreamSeconds;
    size_t in_flight = 0;
    for (; in_flight < depth * qps.size(); ++in_flight) {
      Write(qps[in_flight % qps.size()], kMessageBytes, in_flight % qps.size());
    }
    while (in_flight > 0) {
      const uint64_t index = Await().wr_id;
      if (Now() < end) {
        ++completed[index];
        Write(qps[index], kMessageBytes, index);
      } else {
        --in_flight;
      }
    }
    return completed;
  }

  // The median half round trip of a 64-byte SEND, in microseconds.
  double PingPong(ibv_qp* qp, bool serves) {
    std::vector<double> trips(20'000);
    ibv_sge sink = {reinterpret_cast<uintptr_t>(buffer + 64), 64, mr_->lkey};
    ibv_recv_wr receive = {.sg_list = &sink, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    Done(ibv_post_recv(qp, &receive, &refused), "ibv_post_recv");
    Exchange();
    for (double& trip : trips) {
      const double start = Now();
      if (serves) Post(qp, IBV_WR_SEND, mr_, 64);
      while (Await().opcode != IBV_WC_RECV) continue;
      if (&trip != &trips.back()) Done(ibv_post_recv(qp, &receive, &refused), "ibv_post_recv");
      if (!serves) Post(qp, IBV_WR_SEND, mr_, 64);
      trip = Now() - start;
    }
    Exchange();
    std::ranges::sort(trips);
    return trips[trips.size() / 2] / 2 * 1e6;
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
int Fork(const std::function<void(End&)>& role) {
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

void Busy(End& end, bool measures) {
  for (const auto& [count, depth] : {std::pair{1, 64}, std::pair{1000, 2}}) {
    const std::vector<ibv_qp*> qps = end.NewQps(count, depth);
    if (measures) {
      const std::vector<double> completed = end.Stream(qps, depth);
      double total = 0;
      for (const double each : completed) total += each;
      std::printf("busy_%s_gbit %f\n", count == 1 ? "1_qp" : "1000_qps",
                  total * kMessageBytes * 8 / kStreamSeconds / 1e9);
      if (count > 1)
        std::printf("busy_least_share %f\n", std::ranges::min(completed) * count / total);
    }
    end.Exchange();
  }
}

void Idle(End& end, bool measures) {
  constexpr uint32_t kCount = 10'000;
  ibv_qp* active = end.NewQps(1, 64)[0];
  const double latency_alone = end.PingPong(active, measures);
  for (ibv_wc stale; ibv_poll_cq(active->send_cq, 1, &stale) > 0;) continue;

  // The figure includes queues of one entry, and whatever a first message makes a QP allocate.
  const double resident = ResidentBytes();
  for (ibv_qp* qp : end.NewQps(kCount, 1)) {
    end.Write(qp, 64);
    end.Await();
  }
  end.Exchange();
  const double bytes_per_qp = (ResidentBytes() - resident) / kCount;

  sleep(1);  // for the last timers to run out
  const clock_t cpu = clock();
  sleep(2);
  const double cpu_percent = 100.0 * static_cast<double>(clock() - cpu) / CLOCKS_PER_SEC / 2;
  const double latency = end.PingPong(active, measures);
  if (!measures) return;
  std::printf("idle_bytes_per_qp %f\nidle_cpu_percent %f\n", bytes_per_qp, cpu_percent);
  std::printf("idle_0_qps_lat_us %f\nidle_10000_qps_lat_us %f\n", latency_alone, latency);
}

void Incast() {
  constexpr uint32_t kDepth = 16;
  std::vector<int> sockets(8);
  for (int& socket : sockets) {
    socket = Fork([](End& sender) {
      const std::vector<ibv_qp*> qps = sender.NewQps(1, kDepth);
      sender.Exchange();
      sender.Stream(qps, kDepth);
      sender.Exchange();
    });
  }
  std::vector<End> ends(sockets.begin(), sockets.end());
  for (End& end : ends) end.NewQps(1, kDepth);
  for (End& end : ends) end.Exchange();  // they start
  for (End& end : ends) end.Exchange();  // they have finished
}

void RunPair(void (*role)(End&, bool measures)) {
  End end(Fork([role](End& peer) { role(peer, false); }));
  role(end, true);
}

}  // namespace
}  // namespace softrvt::bench

int main(int argc, char** argv) {
  using namespace softrvt::bench;
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode == "busy") {
    RunPair(Busy);
  } else if (mode == "idle") {
    RunPair(Idle);
  } else if (mode == "incast") {
    Incast();
  } else {
    Quit("usage", "many_qps busy|idle|incast");
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return 1;
  }
}
