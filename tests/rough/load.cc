// Many threads, connections and requests.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <thread>
#include <vector>

#include "examples/connection.h"
#include "tests/rough/cases.h"

namespace softrvt::loopback {
namespace {

// Threads share one QP and its CQ, while others make and destroy everything around them.
void ManyThreads(const std::string&) {
  constexpr int kPosters = 3;
  constexpr int kPostsEach = 2000;
  Device device;
  Memory counter(device);
  Memory results(device, 8 * kPosters * kPostsEach);
  Pair shared(device, {.depth = 32, .timeout = 16});
  std::atomic<int> posted = 0;
  std::atomic<int> completed = 0;
  const auto reap = [&] {
    const std::optional<ibv_wc> wc = Poll(shared.a.send_cq, 0ms);
    if (!wc) return;
    Require(wc->status == IBV_WC_SUCCESS);
    ++completed;
  };
  const auto post_and_poll = [&] {
    for (int i = 0; i < kPostsEach; ++i) {
      const ibv_sge result = results.Sge(size_t{8} * posted++, 8);
      while (shared.a.TryPost(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, result, At(counter)) != 0) reap();
    }
    while (completed < kPosters * kPostsEach) reap();
  };
  const auto churn = [](Device& on) {
    Traffic traffic(on);
    traffic.Round();
    traffic.Start();
    traffic.pair.a.MoveTo(IBV_QPS_ERR);
  };

  std::vector<std::jthread> threads;
  for (int i = 0; i < kPosters; ++i) {
    threads.emplace_back(post_and_poll);
    threads.emplace_back([&] {
      for (int round = 0; round < 30; ++round) {
        Device own;
        churn(round % 2 == 0 ? own : device);
      }
    });
  }
  threads.clear();

  const std::span seen(reinterpret_cast<uint64_t*>(results.bytes.data()), kPosters * kPostsEach);
  std::ranges::sort(seen);
  for (size_t i = 0; i < seen.size(); ++i) Require(seen[i] == i);
}

void AwaitHeldPackets() { usleep(50'000); }

void PrintFootprint() {
  const auto entries = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const struct mallinfo2 heap = mallinfo2();
  std::printf("%zu %td %td\n", heap.uordblks + heap.hblkhd, entries("/proc/self/fd"),
              entries("/proc/self/task"));
}

// Prints heap bytes, descriptors and threads after each tenth of the cycles.
void Repeat(const std::string& count, auto cycle) {
  const int cycles = std::stoi(count);
  for (int i = 1; i <= cycles; ++i) {
    // Packets that a fault holds back are on the heap until they leave, and the last batch until
    // the next is sent. So the cycle before a sample runs alone.
    const bool samples = i % (cycles / 10) == 0;
    if (samples) AwaitHeldPackets();
    cycle(i);
    if (!samples) continue;
    AwaitHeldPackets();
    PrintFootprint();
  }
}

// Every connection starts at the same PSN, so only its QPN keeps out the packets of an old one.
void CycleVerbs(const std::string& count) {
  Repeat(count, [](int cycle) {
    Device device;
    Traffic traffic(device, cycle % 100 == 50 ? 64 * kPage : 2 * kPage);
    traffic.fill = cycle;
    traffic.Round();
    if (cycle % 3 != 0) return;
    traffic.Start();
    (cycle % 2 == 0 ? traffic.pair.a : traffic.pair.b).DestroyQp();
  });
}

void CycleCm(const std::string& count) {
  Repeat(count, [](int cycle) {
    examples::Connection connection;
    const examples::Buffer source = connection.client.Allocate(kPage);
    const examples::Buffer target = connection.server.Allocate(kPage);
    source.data[0] = cycle;
    ibv_sge sge = source.Sge(0, kPage);
    connection.server.PostReceive(1, target.Sge(0, kPage));
    connection.client.PostSend(1, {&sge, 1}, IBV_SEND_SIGNALED);
    connection.server.Await();
    Require(target.data[0] == source.data[0]);
    if (cycle % 3 == 0) connection.client.PostSend(2, {&sge, 1}, 0);
    if (cycle % 2 == 0) connection.client.Disconnect();
  });
}

// All are open, and all are busy, at once.
void ManyConnections(const std::string& count) {
  Device device;
  std::deque<Traffic> connections;
  for (int i = std::stoi(count); i > 0; --i) connections.emplace_back(device, kPage);
  for (Traffic& traffic : connections) traffic.Start();
  for (Traffic& traffic : connections) traffic.Finish();
}

// All are posted before the first is polled, each with a buffer of its own.
void ManyRequests(const std::string& count) {
  constexpr size_t kBytes = 64;
  const int requests = std::stoi(count);
  Device device;
  Memory source(device, requests * kBytes, 1);
  Memory target(device, requests * kBytes);
  Pair pair(device, {.depth = static_cast<uint32_t>(requests),
                     .send_cq_entries = requests,
                     .receive_cq_entries = requests});
  for (int i = 0; i < requests; ++i) pair.b.PostReceive(i, target.Sge(i * kBytes, kBytes));
  for (int i = 0; i < requests; ++i) pair.a.Post(IBV_WR_SEND, i, source.Sge(i * kBytes, kBytes));
  for (int i = 0; i < requests; ++i) {
    Require(pair.b.AwaitReceive() == IBV_WC_SUCCESS && pair.a.AwaitSend() == IBV_WC_SUCCESS);
  }
  Require(target.IsAll(1));
}

// Each region is deregistered while the READ of one QP needs it.
void ManyDeregistrations(const std::string& count) {
  Device device;
  std::deque<Memory> regions;
  std::deque<End> ends;
  for (int i = std::stoi(count); i > 0; --i) {
    End& end = ends.emplace_back(device);
    end.Connect(end.qp->qp_num);
    end.MoveTo(IBV_QPS_SQD);
    end.Post(IBV_WR_RDMA_READ, 1, regions.emplace_back(device).Sge());
  }
  for (Memory& region : regions) region.Deregister();
  for (End& end : ends) Require(end.AwaitSend() == IBV_WC_WR_FLUSH_ERR);
}

void Stream(const std::string&) {
  Device device;
  Traffic traffic(device, 1 << 20);
  for (int i = 0; i < 20; ++i) traffic.Round();
  std::puts("all arrived");
}

}  // namespace

Cases LoadCases() {
  return {{"many-threads", ManyThreads},
          {"cycle-verbs", CycleVerbs},
          {"cycle-cm", CycleCm},
          {"many-connections", ManyConnections},
          {"many-requests", ManyRequests},
          {"stream", Stream},
          {"many-deregistrations", ManyDeregistrations}};
}

}  // namespace softrvt::loopback
