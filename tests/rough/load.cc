// Many threads, and many connections one after another.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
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
    cycle(i);
    if (i % (cycles / 10) == 0) PrintFootprint();
  }
}

// Every connection starts at the same PSN, so only its QPN keeps out the packets of an old one.
void CycleVerbs(const std::string& count) {
  Repeat(count, [](int cycle) {
    Device device;
    Traffic traffic(device, cycle % 100 == 0 ? 64 * kPage : 2 * kPage);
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
          {"stream", Stream}};
}

}  // namespace softrvt::loopback
