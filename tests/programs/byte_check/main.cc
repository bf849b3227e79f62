// Checks every byte of a random mix of RC operations between two processes. It uses only public
// verbs, so it can judge any RoCE device.
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "tests/programs/byte_check/round.h"

namespace softrvt::byte_check {
namespace {

constexpr char kUsage[] = R"(Usage: byte_check [OPTIONS]           the server
       byte_check [OPTIONS] ADDRESS   the client
  -b ADDRESS  where the server listens for TCP (127.0.0.1)
  -p PORT     its port (18600)
  -d DEVICE   the RDMA device (the first)
  -g INDEX    its GID (0)
  -t CODE     the ACK timeout (14)
  -F          post no fences from this end
The client chooses for both:
  -s SEED     of the operations (1)
  -n ROUNDS   each of up to 16 operations in either direction (20)
  -m BYTES    the largest message (67108864)
  -1          one-sided operations only, with the server asleep
  -x          spoil one byte, to see the check fail
)";

std::vector<Operation> OurPlan(const Options& options, const Workload& workload, uint64_t round) {
  std::vector<Operation> plan = PlanRound(workload, round, options.is_client);
  for (Operation& operation : plan) {
    if (!options.fences) operation.flags &= ~IBV_SEND_FENCE;
  }
  return plan;
}

void RunRounds(const Options& options, Workload workload, bool sabotage) {
  Connection connection(options, workload);
  Counters counters;
  uint64_t operations = 0, bytes = 0, smallest = UINT64_MAX, largest = 0;
  for (uint64_t round = 0; round < workload.rounds; ++round) {
    const std::vector<Operation> ours = OurPlan(options, workload, round);
    const std::vector<Operation> theirs = PlanRound(workload, round, !options.is_client);
    Round(connection, counters, ours, theirs).Run(sabotage);
    for (const auto* plan : {&ours, &theirs}) {
      for (const Operation& operation : *plan) {
        ++operations;
        bytes += operation.length;
        smallest = std::min<uint64_t>(smallest, operation.length);
        largest = std::max<uint64_t>(largest, operation.length);
      }
    }
  }
  connection.Barrier();
  std::printf("checked %" PRIu64 " bytes in %" PRIu64 " operations of %" PRIu64 " to %" PRIu64
              " bytes\n",
              bytes, operations, smallest, largest);
}

int Main(int argc, char** argv) {
  Options options;
  Workload workload;
  bool sabotage = false;
  for (int letter; (letter = getopt(argc, argv, "b:p:d:g:t:Fs:n:m:1x")) != -1;) {
    // clang-format off
    switch (letter) {
      case 'b': options.address = optarg; break;
      case 'p': options.port = optarg; break;
      case 'd': options.device = optarg; break;
      case 'g': options.gid_index = std::stoi(optarg); break;
      case 't': options.ack_timeout = std::stoi(optarg); break;
      case 'F': options.fences = false; break;
      case 's': workload.seed = std::stoull(optarg); break;
      case 'n': workload.rounds = std::stoull(optarg); break;
      case 'm': workload.max_bytes = std::stoull(optarg); break;
      case '1': workload.one_sided = 1; break;
      case 'x': sabotage = true; break;
      default: std::fputs(kUsage, stderr); return 2;
    }
    // clang-format on
  }
  options.is_client = optind < argc;
  if (options.is_client) options.address = argv[optind];
  RunRounds(options, workload, sabotage);
  return 0;
}

}  // namespace
}  // namespace softrvt::byte_check

int main(int argc, char** argv) {
  try {
    return softrvt::byte_check::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "byte_check: %s\n", error.what());
    return 1;
  }
}
