// Splits the distance from raw UDP into what the kernel and the wire format force, and what is
// softrvt's own. The three take short turns in the same two processes, so the ratios hold still on
// a machine whose speed does not. Prints "name value" lines.
#include <sched.h>

#include "bench/udp_end.h"

namespace softrvt::bench {
namespace {

constexpr double kTurnSeconds = 0.04;

void Pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

// Prints the medians of raw UDP's figure, and of the others' ratios to it.
void Compare(bool measures, const char* name, const char* unit,
             const std::function<double(UdpEnd*)>& measure, UdpEnd& plain, UdpEnd& roce) {
  std::vector<double> raw, least, ours;
  for (size_t turn = 0; turn < kTurns; ++turn) {
    least.push_back(measure(&roce));
    raw.push_back(measure(&plain));
    ours.push_back(measure(nullptr) / raw.back());
    least.back() /= raw.back();
  }
  if (!measures) return;
  std::printf("turns_udp_%s %f\n", unit, Median(raw));
  std::printf("turns_no_engine_%s_to_udp %f\n", name, Median(least));
  std::printf("turns_softrvt_%s_to_udp %f\n", name, Median(ours));
}

void BreakDown(End& end, bool measures) {
  constexpr uint32_t kDepth = 8;
  const std::vector<ibv_qp*> qps = end.NewQps(1, kDepth);
  UdpEnd plain(end, UdpEnd::Shape::kPlain), roce(end, UdpEnd::Shape::kRoce);
  Pin(measures ? 0 : 1);  // the progress thread has started, and stays free

  const auto latency = [&](UdpEnd* udp) {
    return udp != nullptr ? udp->PingPong(measures) : end.PingPong(qps[0], measures);
  };
  Compare(measures, "lat", "lat_us", latency, plain, roce);

  const auto write_gbit = [&](uint32_t bytes) {
    const double writes = measures ? end.Stream(qps, kDepth, bytes, kTurnSeconds)[0] : 0;
    end.Exchange();
    return writes * bytes * 8 / kTurnSeconds / 1e9;
  };
  const auto bandwidth = [&](UdpEnd* udp) {
    return udp != nullptr ? udp->Stream(measures, kTurnSeconds) : write_gbit(sizeof buffer);
  };
  Compare(measures, "write", "gbit", bandwidth, plain, roce);

  std::vector<double> gains(kTurns);
  for (double& gain : gains) {
    const double plain_rc = write_gbit(sizeof buffer - 4);  // TID RDMA takes only whole pages
    gain = write_gbit(sizeof buffer) / (measures ? plain_rc : 1);
  }
  if (measures) std::printf("turns_tid_to_plain_write %f\n", Median(gains));
}

}  // namespace
}  // namespace softrvt::bench

int main() {
  softrvt::bench::RunPair(softrvt::bench::BreakDown);
  return softrvt::bench::ChildrenSucceed() ? 0 : 1;
}
