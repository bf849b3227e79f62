// Splits the distance from raw UDP into what the kernel and the wire format force, and what is
// softrvt's own. They take short turns in the same two processes, so the ratios hold still on
// a machine whose speed does not. Prints "name value" lines.
#include <sched.h>

#include "bench/udp_end.h"

namespace softrvt::bench {
namespace {

constexpr double kTurnSeconds = 0.04;
constexpr uint32_t kInFlight = 8, kQueueDepth = 64;

void Pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

struct Contestant {
  const char* name;
  std::function<double()> take_turn;
};

// Prints the median of the first one's figures, and of the others' ratios to it.
void Compare(bool measures, const std::vector<Contestant>& contestants) {
  std::vector<std::vector<double>> figures(contestants.size());
  for (size_t turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contestants.size(); ++i) {
      const double figure = contestants[i].take_turn();
      if (measures) figures[i].push_back(i == 0 ? figure : figure / figures[0].back());
    }
  }
  for (size_t i = 0; measures && i < contestants.size(); ++i) {
    std::printf("turns_%s %f\n", contestants[i].name, Median(figures[i]));
  }
}

void BreakDown(End& end, bool measures) {
  const std::vector<ibv_qp*> qps = end.NewQps(1, kQueueDepth);
  UdpEnd plain(end, UdpEnd::Shape::kPlain), roce(end, UdpEnd::Shape::kRoce);
  UdpEnd copied(end, UdpEnd::Shape::kRoceWithoutIcrc);
  Pin(measures ? 0 : 1);  // the progress thread has started, and stays free

  Compare(measures, {{"udp_lat_us", [&] { return plain.PingPong(measures); }},
                     {"no_engine_lat_to_udp", [&] { return roce.PingPong(measures); }},
                     {"send_lat_to_udp", [&] { return end.PingPong(qps[0], measures); }}});

  for (uint32_t i = 0; !measures && i < kQueueDepth; ++i) end.PostReceive(qps[0]);
  const auto gbit = [&](ibv_wr_opcode opcode, uint32_t bytes = sizeof buffer) {
    // Completions lag behind the data, so a turn counts every request and ends with the last one.
    const double start = Now();
    const double messages =
        measures ? end.Stream(qps, kInFlight, bytes, kTurnSeconds, opcode)[0] + kInFlight : 0;
    const double seconds = Now() - start;
    if (opcode == IBV_WR_SEND && measures) {
      end.Start(qps[0], IBV_WR_SEND, 0);  // ends the peer's turn
      end.Await();
    }
    for (bool more = opcode == IBV_WR_SEND && !measures; more; end.PostReceive(qps[0])) {
      more = end.Await().byte_len > 0;
    }
    end.Exchange();
    return messages * bytes * 8 / seconds / 1e9;
  };
  Compare(measures, {{"udp_gbit", [&] { return plain.Stream(measures, kTurnSeconds); }},
                     {"copies_gbit_to_udp", [&] { return copied.Stream(measures, kTurnSeconds); }},
                     {"no_engine_gbit_to_udp", [&] { return roce.Stream(measures, kTurnSeconds); }},
                     {"write_gbit_to_udp", [&] { return gbit(IBV_WR_RDMA_WRITE); }},
                     {"read_gbit_to_udp", [&] { return gbit(IBV_WR_RDMA_READ); }},
                     {"send_gbit_to_udp", [&] { return gbit(IBV_WR_SEND); }}});

  // TID RDMA takes only whole pages.
  Compare(measures, {{"no_tid_gbit", [&] { return gbit(IBV_WR_RDMA_WRITE, sizeof buffer - 4); }},
                     {"write_gbit_to_no_tid", [&] { return gbit(IBV_WR_RDMA_WRITE); }}});
}

}  // namespace
}  // namespace softrvt::bench

int main() {
  softrvt::bench::RunPair(softrvt::bench::BreakDown);
  return softrvt::bench::ChildrenSucceed() ? 0 : 1;
}
