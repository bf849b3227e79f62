// A single-threaded program that holds both ends of a connection, for tests of --virtual and of
// what a run records. Like real ones, it has random PSNs and pointers for wr_ids.
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/check/loopback.h"

namespace softrvt::loopback {
namespace {

constexpr size_t kLarge = 512 << 10;
constexpr uint8_t kLongestTimeout = 31;  // 8796 s, and there are eight attempts
constexpr int kOneHourMs = 3'600'000;

// A connection whose completions are awaited in the manner that the command line names: by
// spinning on the CQ, or in read, poll, ppoll or epoll on a completion channel.
class Waiting {
 public:
  explicit Waiting(std::string manner, uint8_t timeout = 12) : manner_(std::move(manner)) {
    pair.emplace(
        device,
        Shape{.timeout = timeout, .psn = std::random_device()() & 0xffffff, .channel = channel_});
    epoll_event event{.events = EPOLLIN};
    Require(epoll_ctl(epoll_, EPOLL_CTL_ADD, channel_->fd, &event) == 0);
    if (manner_ != "read") Require(fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0);
  }
  ~Waiting() {
    pair.reset();
    Require(ibv_destroy_comp_channel(channel_) == 0);
  }

  bool IsReadableWithin(int timeout_ms) {
    pollfd watch = {channel_->fd, POLLIN};
    const timespec limit = {timeout_ms / 1000};
    epoll_event event;
    if (manner_ == "poll") return poll(&watch, 1, timeout_ms) == 1;
    if (manner_ == "ppoll")
      return ppoll(&watch, 1, timeout_ms < 0 ? nullptr : &limit, nullptr) == 1;
    return manner_ != "epoll" || epoll_wait(epoll_, &event, 1, timeout_ms) == 1;
  }

  ibv_wc_status Await(ibv_cq* cq) {
    for (ibv_wc completion;;) {
      if (manner_ != "spin") Require(ibv_req_notify_cq(cq, 0) == 0);
      if (ibv_poll_cq(cq, 1, &completion) == 1) return completion.status;
      if (manner_ == "spin") continue;
      ibv_cq* notified = nullptr;
      void* context = nullptr;
      Require(IsReadableWithin(-1) && ibv_get_cq_event(channel_, &notified, &context) == 0);
      ibv_ack_cq_events(notified, 1);
    }
  }

  ibv_wc_status Do(ibv_wr_opcode opcode, const Memory& local, Remote remote = {}) {
    pair->a.Post(opcode, reinterpret_cast<uintptr_t>(&local), local.Sge(), remote);
    return Await(pair->a.send_cq);
  }

  Device device;
  std::optional<Pair> pair;

 private:
  const std::string manner_;
  ibv_comp_channel* const channel_ = ibv_create_comp_channel(device.context);
  const int epoll_ = epoll_create1(EPOLL_CLOEXEC);
};

void Transfer(const std::string& manner) {
  Waiting waiting(manner);
  Device& device = waiting.device;
  Memory message(device, 3 * kPage, 1), inbox(device, 3 * kPage);
  Memory source(device, kLarge, 2), remote(device, kLarge), copy(device, kLarge);
  waiting.pair->b.PostReceive(reinterpret_cast<uintptr_t>(&inbox), inbox.Sge());
  Require(waiting.Do(IBV_WR_SEND, message) == IBV_WC_SUCCESS);
  Require(waiting.Await(waiting.pair->b.receive_cq) == IBV_WC_SUCCESS);
  Require(waiting.Do(IBV_WR_RDMA_WRITE, source, At(remote)) == IBV_WC_SUCCESS);
  Require(waiting.Do(IBV_WR_RDMA_READ, copy, At(remote)) == IBV_WC_SUCCESS);
  Require(inbox.IsAll(1) && copy.IsAll(2));
  Require(waiting.Do(IBV_WR_RDMA_WRITE, message, {At(inbox).address + 1, inbox.key}) ==
          IBV_WC_REM_ACCESS_ERR);
  std::printf("qp %x key %x\n", waiting.pair->a.qp->qp_num, remote.key);
}

void Crash(const std::string& manner) {
  Transfer(manner);
  raise(SIGKILL);
}

void Fork(const std::string& manner) {
  Device held_across_the_fork;
  const pid_t child = fork();
  Transfer(manner);
  if (child == 0) _exit(0);
  int status = 1;
  Require(waitpid(child, &status, 0) == child && status == 0);
}

void TimeOut(const std::string& manner) {
  Waiting waiting(manner, kLongestTimeout);
  Memory message(waiting.device);
  waiting.pair->b.DestroyQp();
  Require(waiting.Do(IBV_WR_SEND, message) == IBV_WC_RETRY_EXC_ERR);
}

void WaitAnHour(const std::string& manner) {
  Waiting waiting(manner);
  Require(!waiting.IsReadableWithin(kOneHourMs));
}

void WaitHourAfterHour(const std::string& manner) {
  Waiting waiting(manner);
  while (!waiting.IsReadableWithin(kOneHourMs)) {
  }
}

void WaitForNoSender(const std::string& manner) {
  Waiting waiting(manner);
  Memory inbox(waiting.device);
  waiting.pair->b.PostReceive(1, inbox.Sge());
  waiting.Await(waiting.pair->b.receive_cq);
}

void WaitForNoReceiver(const std::string& manner) {
  Waiting waiting(manner);
  waiting.Do(IBV_WR_SEND, Memory(waiting.device));
}

void WaitForAThread(const std::string& manner) {
  Waiting waiting(manner);
  Memory message(waiting.device), inbox(waiting.device);
  waiting.pair->b.PostReceive(1, inbox.Sge());
  const std::jthread sender([&] {
    std::this_thread::sleep_for(100ms);
    waiting.pair->a.Post(IBV_WR_SEND, 2, message.Sge());
  });
  Require(waiting.Await(waiting.pair->b.receive_cq) == IBV_WC_SUCCESS);
}

// Leaves its QPs and regions to ibv_close_device. The argument only shifts the heap.
void CloseWithLiveObjects(const std::string& padding) {
  std::vector<std::string> litter;
  auto& device = *new Device;
  for (int i = 0; i < 20; ++i) {
    litter.emplace_back(std::stoi(padding) * (i % 3), ' ');
    (new Pair(device))->a.PostReceive(i, (new Memory(device))->Sge());
  }
  Require(ibv_close_device(device.context) == 0);
}

// Says where it can be reached, and works again once its input has ended.
void Linger(const std::string& manner) {
  Waiting waiting(manner);
  Memory source(waiting.device, kPage, 1), remote(waiting.device);
  std::printf("pid %d qp %u\n", getpid(), waiting.pair->b.qp->qp_num);
  while (std::getchar() != EOF) {
  }
  Require(remote.IsAll(0) && waiting.Do(IBV_WR_RDMA_WRITE, source, At(remote)) == IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace softrvt::loopback

int main(int argc, char** argv) {
  using namespace softrvt::loopback;
  return RunCase(argc, argv,
                 {{"transfer", Transfer},
                  {"crash", Crash},
                  {"close", CloseWithLiveObjects},
                  {"fork", Fork},
                  {"time-out", TimeOut},
                  {"wait-an-hour", WaitAnHour},
                  {"hour-after-hour", WaitHourAfterHour},
                  {"no-sender", WaitForNoSender},
                  {"no-receiver", WaitForNoReceiver},
                  {"thread", WaitForAThread},
                  {"linger", Linger}});
}
