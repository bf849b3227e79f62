// Measures what perftest cannot, between processes of one host. Prints "name value" lines.
//
//   many_qps busy     bandwidth and fairness of 1,000 QPs, beside one
//   many_qps idle     what 10,000 idle QPs cost in memory, CPU and another QP's latency
//   many_qps incast   eight senders into one receiver; read the result in --stats
#include <fstream>
#include <string_view>

#include "bench/udp_end.h"

namespace softrvt::bench {
namespace {

constexpr uint32_t kMessageBytes = 256 << 10;  // the least that TID RDMA carries
constexpr double kStreamSeconds = 3;

double ResidentBytes() {
  double size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize();
}

void Busy(End& end, bool measures) {
  for (const auto& [count, depth] : {std::pair{1, 64}, std::pair{1000, 2}}) {
    const std::vector<ibv_qp*> qps = end.NewQps(count, depth);
    if (measures) {
      const std::vector<double> completed = end.Stream(qps, depth, kMessageBytes, kStreamSeconds);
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
  UdpEnd udp(end, UdpEnd::Shape::kPlain);
  // The machine's speed drifts by more than is measured here, so raw UDP is the yardstick.
  const auto print_latency = [&](uint32_t idle_qps) {
    std::vector<double> latencies, ratios;
    for (size_t turn = 0; turn < kTurns; ++turn) {
      latencies.push_back(end.PingPong(active, measures));
      ratios.push_back(latencies.back() / udp.PingPong(measures));
    }
    if (!measures) return;
    std::printf("idle_%u_qps_lat_us %f\n", idle_qps, Median(latencies));
    std::printf("idle_%u_qps_lat_to_udp %f\n", idle_qps, Median(ratios));
  };
  print_latency(0);

  // The figure includes queues of one entry, and whatever a first message makes a QP allocate.
  const double resident = ResidentBytes();
  for (ibv_qp* qp : end.NewQps(kCount, 1)) {
    end.Start(qp, IBV_WR_RDMA_WRITE, 64);
    end.Await();
  }
  end.Exchange();
  const double bytes_per_qp = (ResidentBytes() - resident) / kCount;

  sleep(1);  // for the last timers to run out
  const clock_t cpu = clock();
  sleep(2);
  const double cpu_percent = 100.0 * static_cast<double>(clock() - cpu) / CLOCKS_PER_SEC / 2;
  print_latency(kCount);
  if (!measures) return;
  std::printf("idle_bytes_per_qp %f\nidle_cpu_percent %f\n", bytes_per_qp, cpu_percent);
}

void Incast() {
  constexpr uint32_t kDepth = 16;
  std::vector<int> sockets(8);
  for (int& socket : sockets) {
    socket = Fork([](End& sender) {
      const std::vector<ibv_qp*> qps = sender.NewQps(1, kDepth);
      sender.Exchange();
      sender.Stream(qps, kDepth, kMessageBytes, kStreamSeconds);
      sender.Exchange();
    });
  }
  std::vector<End> ends(sockets.begin(), sockets.end());
  for (End& end : ends) end.NewQps(1, kDepth);
  for (End& end : ends) end.Exchange();  // they start
  for (End& end : ends) end.Exchange();  // they have finished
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
  return ChildrenSucceed() ? 0 : 1;
}
