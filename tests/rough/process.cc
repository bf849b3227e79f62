// fork, exit, descriptors, and a peer that dies or stops.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/rough/cases.h"

namespace softrvt::loopback {
namespace {

constexpr int kDescriptorsInReach = 64;

void RequireCleanExit(pid_t child) {
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0);
}

[[noreturn]] void BeChild(const std::string& behaviour) {
  if (behaviour == "exec") execlp("true", "true", nullptr);
  if (behaviour == "close-all") {
    for (int fd = 0; fd < 1024; ++fd) close(fd);
  } else if (behaviour == "own-device") {
    Device device;
    Traffic(device).Round();
  } else {
    Require(behaviour == "exit");
  }
  std::exit(0);
}

// Another thread is deep in the provider at each fork, and often holds its lock.
void ForkUnderTraffic(const std::string& behaviour) {
  Device device;
  uint8_t* page = MapPages(kPage);
  ibv_mr* half = ibv_reg_mr(device.pd, page, kPage / 2, kAllAccess);
  Require(half != nullptr);
  Traffic busy(device);
  Traffic own(device);
  std::jthread worker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) busy.Round();
  });

  for (int i = 0; i < 20; ++i) {
    own.Start();
    own.pair.a.Post(IBV_WR_RDMA_WRITE, 3, own.source.Sge(0, kPage / 2),
                    {reinterpret_cast<uintptr_t>(page), half->rkey});
    const pid_t child = fork();
    if (child == 0) {
      std::memset(page + kPage / 2, 0xcc, kPage / 2);
      BeChild(behaviour);
    }
    own.Finish();
    Require(own.pair.a.AwaitSend() == IBV_WC_SUCCESS);
    Require(page[0] == own.fill && page[kPage / 2 - 1] == own.fill && page[kPage / 2] == 0);
    RequireCleanExit(child);
  }
  Require(ibv_dereg_mr(half) == 0);
}

void ExitInFlight(const std::string& how) {
  auto* device = new Device;
  auto* large = new Traffic(*device, 16 << 20);
  std::atomic<bool> running = false;
  std::thread([device, &running] {
    Traffic traffic(*device);
    for (running = true;;) traffic.Round();
  }).detach();
  while (!running) std::this_thread::yield();
  large->Start();
  if (how == "_exit") _exit(7);
  if (how == "signal-handler") {
    signal(SIGALRM, [](int) { _exit(7); });
    ualarm(2000, 0);
    for (;;) Poll(large->pair.a.receive_cq);
  }
  std::exit(7);
}

// The provider must neither lose its descriptors nor use those that take their numbers.
void TrampleDescriptors(const std::string& how) {
  auto* device = new Device;  // never closed: the descriptors of a context are the program's
  Traffic traffic(*device);
  for (int round = 0; round < 5; ++round) {
    traffic.Start();
    if (how == "close_range") Require(close_range(3, ~0U, 0) == 0);
    if (how == "closefrom") closefrom(3);
    for (int fd = 3; how == "close" && fd < 1024; ++fd) close(fd);

    const int file = memfd_create("decoy", 0);
    for (int fd = 3; fd < kDescriptorsInReach; ++fd) {
      Require(how == "dup2" ? dup2(file, fd) == fd : dup(file) >= 0);
    }
    traffic.Finish();
    usleep(5000);  // the progress thread takes over
    traffic.Round();
    Traffic(*device).Round();
    struct stat status = {};
    Require(fstat(file, &status) == 0 && status.st_size == 0);
  }
}

// Builds what it can and takes it down again. False if a step was refused.
bool TryToBuild() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ibv_context* context = devices && devices[0] ? ibv_open_device(devices[0]) : nullptr;
  ibv_pd* pd = context ? ibv_alloc_pd(context) : nullptr;
  ibv_comp_channel* channel = pd ? ibv_create_comp_channel(context) : nullptr;
  ibv_cq* cq = channel ? ibv_create_cq(context, 4, nullptr, channel, 0) : nullptr;
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = cq ? ibv_create_qp(pd, &init) : nullptr;
  if (context != nullptr && qp == nullptr) Require(errno == EMFILE);
  Require((!qp || ibv_destroy_qp(qp) == 0) && (!cq || ibv_destroy_cq(cq) == 0) &&
          (!channel || ibv_destroy_comp_channel(channel) == 0) &&
          (!pd || ibv_dealloc_pd(pd) == 0) && (!context || ibv_close_device(context) == 0));
  if (devices != nullptr) ibv_free_device_list(devices);
  return qp != nullptr;
}

std::vector<int> TakeEveryDescriptor() {
  const rlimit limit{kDescriptorsInReach, kDescriptorsInReach};
  Require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::vector<int> taken;
  for (int fd; (fd = dup(STDIN_FILENO)) >= 0;) taken.push_back(fd);
  return taken;
}

// Gives descriptors back one at a time, so that each step that needs one fails in its turn.
void RunOutOfDescriptors(const std::string&) {
  ibv_free_device_list(ibv_get_device_list(nullptr));  // libibverbs loads providers only once
  std::vector<int> taken = TakeEveryDescriptor();
  int refusals = 0;
  for (; !TryToBuild(); ++refusals) {
    Require(!taken.empty());
    close(taken.back());
    taken.pop_back();
  }
  Require(refusals > 0);
  for (const int fd : taken) close(fd);

  Device device;
  Traffic traffic(device);
  TakeEveryDescriptor();
  traffic.Round();
  Memory large(device, 16 << 20);
  Require(ibv_reg_mr(device.pd, nullptr, 16 << 20, 0) == nullptr && errno == EFAULT);
}

// Both processes run the constructor, each with a device of its own. The child then only serves.
struct TwoProcesses {
  explicit TwoProcesses(uint8_t timeout) : end(device, {.timeout = timeout}) {
    struct Card {
      uint32_t qpn;
      Remote memory;
    } ours{end.qp->qp_num, At(memory)}, theirs{};
    Exchange(ours, theirs);
    end.Connect(theirs.qpn);
    Exchange(ours, theirs);
    remote = theirs.memory;
    char nothing = 0;
    if (child == 0) _exit(static_cast<int>(read(sockets[1], &nothing, 1)));
    end.Post(IBV_WR_RDMA_WRITE, 1, memory.Sge(), remote);
    Require(end.AwaitSend() == IBV_WC_SUCCESS);
  }

  pid_t Fork() {
    Require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    const pid_t pid = fork();
    Require(pid >= 0);
    close(sockets[pid == 0 ? 0 : 1]);
    return pid;
  }
  void Exchange(const auto& ours, auto& theirs) {
    const int fd = sockets[child == 0];
    Require(write(fd, &ours, sizeof ours) > 0 && read(fd, &theirs, sizeof theirs) > 0);
  }
  void Signal(int number) const {
    Require(kill(child, number) == 0 && waitpid(child, nullptr, WUNTRACED) == child);
  }

  int sockets[2] = {};
  pid_t child = Fork();
  Device device;
  Memory memory{device, 8 << 20};
  End end;
  Remote remote;
};

void KillPeer(const std::string& bytes) {
  TwoProcesses both(14);
  both.Signal(SIGKILL);
  const auto start = std::chrono::steady_clock::now();
  both.end.Post(IBV_WR_RDMA_WRITE, 1, both.memory.Sge(0, std::stoul(bytes)), both.remote);
  both.end.Post(IBV_WR_RDMA_WRITE, 2, both.memory.Sge(0, 8), both.remote);
  Require(both.end.AwaitSend() == IBV_WC_RETRY_EXC_ERR);
  std::printf("%ld\n", (std::chrono::steady_clock::now() - start) / 1ms);
  Require(both.end.AwaitSend() == IBV_WC_WR_FLUSH_ERR);
}

// The peer stops for far longer than the retries last, and prints how the WRITEs end.
void StopPeer(const std::string&) {
  TwoProcesses both(12);
  both.end.Post(IBV_WR_RDMA_WRITE, 1, both.memory.Sge(), both.remote);
  both.Signal(SIGSTOP);
  both.end.Post(IBV_WR_RDMA_WRITE, 2, both.memory.Sge(0, 8), both.remote);
  usleep(1'500'000);
  kill(both.child, SIGCONT);
  both.end.AwaitSend();
  std::puts(both.end.AwaitSend() == IBV_WC_SUCCESS ? "kept" : "lost");
}

// Here the requester stops, in mid-WRITE, while the responder's TID resource timer runs (TID-66).
void StopSelf(const std::string&) {
  TwoProcesses both(12);
  const pid_t self = getpid();
  if (fork() == 0) {
    usleep(1'500'000);
    _exit(kill(self, SIGCONT));
  }
  for (int i = 0; i < 8; ++i) both.end.Post(IBV_WR_RDMA_WRITE, 1, both.memory.Sge(), both.remote);
  Require(both.end.AwaitSend() == IBV_WC_SUCCESS);
  raise(SIGSTOP);
  for (int i = 0; i < 6; ++i) both.end.AwaitSend();
  std::puts(both.end.AwaitSend() == IBV_WC_SUCCESS ? "kept" : "lost");
}

}  // namespace

Cases ProcessCases() {
  return {{"fork-under-traffic", ForkUnderTraffic},
          {"exit-in-flight", ExitInFlight},
          {"trample-descriptors", TrampleDescriptors},
          {"run-out-of-descriptors", RunOutOfDescriptors},
          {"kill-peer", KillPeer},
          {"stop-peer", StopPeer},
          {"stop-self", StopSelf}};
}

}  // namespace softrvt::loopback
