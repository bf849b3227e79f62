// `lifetime CASE faulty` makes one mistake, and `lifetime CASE` is the same program without it.
// Both exit 0. The request at fault always has the wr_id 0xbad.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include "tests/check/loopback.h"

namespace softrvt::loopback {
namespace {

constexpr uint64_t kBad = 0xbad;

// Members are destroyed from the bottom up, so the QPs go before the memory.
struct Bench {
  explicit Bench(Shape shape = {}) : pair(device, shape) {}

  // One message from `source` to `target` that has arrived, but whose send has not been polled.
  void Deliver(uint64_t wr_id, unsigned flags = IBV_SEND_SIGNALED, size_t bytes = SIZE_MAX) {
    b.PostReceive(1, target.Sge());
    a.Post(IBV_WR_SEND, wr_id, source.Sge(0, bytes), {}, flags);
    Require(b.AwaitReceive() == IBV_WC_SUCCESS);
  }
  void AwaitSend(ibv_wc_status expected = IBV_WC_SUCCESS) { Require(a.AwaitSend() == expected); }

  Device device;
  Memory source{device, 3 * kPage, 's'};
  Memory target{device, 3 * kPage};
  Pair pair;
  End& a = pair.a;
  End& b = pair.b;
};

// Runs `second` after `first`, or before it if the program is to be faulty.
void InOrder(const std::string& faulty, auto first, auto second) {
  if (!faulty.empty()) second();
  first();
  if (faulty.empty()) second();
}

void ReuseAfterDelivery(const std::string& faulty) {
  Bench t;
  for (int i = 0; i < 20; ++i) {
    t.Deliver(kBad);
    InOrder(faulty, [&] { t.AwaitSend(); }, [&] { ++t.source.bytes[5000]; });
  }
  std::printf("%#x %p\n", t.a.qp->qp_num, &t.source.bytes[5000]);
}

void ReuseUnsignaled(const std::string& faulty) {
  Bench t;
  t.a.Post(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(0, 100), At(t.target), 0);
  t.Deliver(1, IBV_SEND_SIGNALED, 0);
  InOrder(faulty, [&] { t.AwaitSend(); }, [&] { ++t.source.bytes[99]; });
}

// The bytes that leave are the changed ones, as on an adapter, unless they were inline.
void ChangeBeforeResend(const std::string& faulty) {
  Bench t;
  const unsigned flags = IBV_SEND_SIGNALED | (faulty.empty() ? IBV_SEND_INLINE : 0);
  t.a.Post(IBV_WR_SEND, kBad, t.source.Sge(0, 8), {}, flags);
  Require(!Poll(t.a.send_cq, 5ms));  // it is being retried, since there is no receive
  t.source.bytes[0] = 'X';
  Require(!Poll(t.a.send_cq, 5ms));
  t.b.PostReceive(1, t.target.Sge());
  Require(t.b.AwaitReceive() == IBV_WC_SUCCESS);
  t.source.bytes[0] = 's';  // the evidence is gone by the time of the poll
  t.AwaitSend();
  std::printf("%c\n", t.target.bytes[0]);
}

void WriteToReceive(const std::string& faulty) {
  Bench t;
  InOrder(faulty, [&] { t.target.bytes[7] = 1; }, [&] { t.b.PostReceive(kBad, t.target.Sge()); });
  t.a.Post(IBV_WR_SEND, 1, t.source.Sge());
  Require(t.b.AwaitReceive() == IBV_WC_SUCCESS);
  t.AwaitSend();
}

void WriteToReadTarget(const std::string& faulty) {
  Bench t;
  t.a.Post(IBV_WR_SEND, 1, {});  // holds up the READ until there is a receive
  InOrder(
      faulty, [&] { t.target.bytes[7] = 1; },
      [&] { t.a.Post(IBV_WR_RDMA_READ, kBad, t.target.Sge(), At(t.source)); });
  t.b.PostReceive(1, {});
  t.AwaitSend();
  t.AwaitSend();
}

void DeregisterInFlight(const std::string& faulty) {
  Bench t;
  t.a.Post(IBV_WR_SEND, kBad, t.source.Sge());
  const auto finish = [&] {
    t.b.PostReceive(1, t.target.Sge());
    Require((t.a.AwaitSend() == IBV_WC_SUCCESS) == faulty.empty());
  };
  InOrder(faulty, finish, [&] { t.source.Deregister(); });
}

void DeregisterAfterDelivery(const std::string& faulty) {
  Bench t;
  t.Deliver(kBad);
  InOrder(faulty, [&] { t.a.AwaitSend(); }, [&] { t.source.Deregister(); });
}

void UnmapSource(const std::string& faulty) {
  Bench t;
  const auto send = [&] {
    t.a.Post(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(), At(t.target));
    t.AwaitSend(faulty.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
  };
  InOrder(faulty, send, [&] { t.source.Unmap(); });
}

void UnmapAfterDelivery(const std::string& faulty) {
  Bench t;
  t.Deliver(kBad);
  InOrder(faulty, [&] { t.a.AwaitSend(); }, [&] { t.source.Unmap(); });
}

void UseKeyAfter(const std::string& faulty, auto revoke) {
  Bench t;
  const auto write = [&] {
    t.a.Post(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(), At(t.target));
    Require((t.a.AwaitSend() == IBV_WC_SUCCESS) == faulty.empty());
  };
  InOrder(faulty, write, [&] { revoke(t); });
}

void StaleLkey(const std::string& faulty) {
  UseKeyAfter(faulty, [](Bench& t) { t.source.Deregister(); });
}

void StaleRkey(const std::string& faulty) {
  UseKeyAfter(faulty, [](Bench& t) { t.target.Deregister(); });
}

void UnmapTarget(const std::string& faulty) {
  UseKeyAfter(faulty, [](Bench& t) { t.target.Unmap(); });
}

// A registration cache does this when it misses an munmap.
void MapAgain(Memory& memory) {
  Require(munmap(memory.bytes.data(), memory.bytes.size()) == 0);
  Require(mmap(memory.bytes.data(), memory.bytes.size(), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

void RemapSource(const std::string& faulty) {
  UseKeyAfter(faulty, [](Bench& t) { MapAgain(t.source); });
}

void RemapTarget(const std::string& faulty) {
  UseKeyAfter(faulty, [](Bench& t) { MapAgain(t.target); });
}

void RemapAfterDelivery(const std::string& faulty) {
  Bench t;
  t.Deliver(kBad);
  InOrder(faulty, [&] { t.a.AwaitSend(); }, [&] { MapAgain(t.source); });
}

// As UseKeyAfter, for the key of a window.
void UseWindowAfter(const std::string& faulty, auto invalidate) {
  Bench t;
  const Memory region(t.device, kPage, 0, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  ibv_mw* window = ibv_alloc_mw(t.device.pd, IBV_MW_TYPE_2);
  Require(window != nullptr);
  const Remote remote{At(region).address, ibv_inc_rkey(window->rkey)};
  ibv_send_wr bind{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
  bind.bind_mw = {window, remote.rkey, {region.mr, remote.address, kPage, IBV_ACCESS_REMOTE_WRITE}};
  ibv_send_wr* bad_wr = nullptr;
  Require(ibv_post_send(t.b.qp, &bind, &bad_wr) == 0 && t.b.AwaitSend() == IBV_WC_SUCCESS);
  const auto write = [&] {
    t.a.Post(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(0, kPage), remote);
    Require((t.a.AwaitSend() == IBV_WC_SUCCESS) == faulty.empty());
  };
  InOrder(faulty, write, [&] { invalidate(t, remote); });
  Require(ibv_dealloc_mw(window) == 0);
}

void InvalidateLocally(const std::string& faulty) {
  UseWindowAfter(faulty, [](Bench& t, Remote window) {
    t.b.Post(IBV_WR_LOCAL_INV, 1, {}, window);
    Require(t.b.AwaitSend() == IBV_WC_SUCCESS);
  });
}

void InvalidateRemotely(const std::string& faulty) {
  UseWindowAfter(faulty, [](Bench& t, Remote window) {
    t.b.PostReceive(1, {});
    t.a.Post(IBV_WR_SEND_WITH_INV, 1, {}, window);
    t.AwaitSend();
  });
}

void NeverSignal(const std::string& faulty) {
  Bench t;
  for (uint32_t i = 1; i <= 3 * t.a.shape.depth; ++i) {
    const bool signaled = faulty.empty() && i % t.a.shape.depth == 0;
    const int error = t.a.TryPost(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(0, 8), At(t.target),
                                  signaled ? IBV_SEND_SIGNALED : 0);
    Require(error == (faulty.empty() || i <= t.a.shape.depth ? 0 : ENOMEM));
    if (i == 2 * t.a.shape.depth) usleep(20'000);  // the queued WRITEs finish between two refusals
    if (!signaled) continue;
    Require(t.a.TryPost(IBV_WR_RDMA_WRITE, 1, {}, {}) == ENOMEM);  // full, but not for ever
    t.AwaitSend();
  }
}

void DestroyInFlight(const std::string& faulty) {
  Bench t;
  t.a.Post(IBV_WR_SEND, kBad, t.source.Sge());
  if (faulty.empty()) t.a.MoveTo(IBV_QPS_ERR);
  t.a.DestroyQp();
}

void ResetAfterDelivery(const std::string& faulty) {
  Bench t;
  t.Deliver(kBad);
  if (faulty.empty()) t.AwaitSend();
  t.a.MoveTo(IBV_QPS_RESET);
}

void OverrunCq(const std::string& faulty) {
  Bench t({.receive_cq_entries = 4});
  const int entries = t.b.receive_cq->cqe;
  for (int i = 0; i <= entries; ++i) {
    if (i == entries && faulty.empty()) t.b.AwaitReceive();
    t.b.PostReceive(i == entries ? kBad : 1, t.target.Sge());
    t.a.Post(IBV_WR_SEND, 1, t.source.Sge(0, 8));
    t.a.AwaitSend();
  }
}

// It takes a reply for a free slot. Without a hold, its one poll would find the completion.
void OverflowSendQueue(const std::string& faulty) {
  Bench t;
  const uint32_t depth = t.a.shape.depth;
  for (uint32_t i = 1; i <= depth; ++i) t.Deliver(kBad, i == depth ? IBV_SEND_SIGNALED : 0, 8);
  t.b.Post(IBV_WR_RDMA_READ, 1, t.target.Sge(0, 8), At(t.source));  // the last ACK comes first
  t.b.AwaitSend();
  faulty.empty() ? t.AwaitSend() : Require(!Poll(t.a.send_cq, 0ms));
  t.Deliver(1, IBV_SEND_SIGNALED | IBV_SEND_INLINE, 8);
  if (!faulty.empty()) t.AwaitSend();
  t.AwaitSend();
}

// Fetches a word and passes it on, with `flags`, or else once the fetch has been polled.
void Forward(ibv_wr_opcode fetch, bool waits, unsigned flags, bool on_another_qp = false) {
  Bench t;
  End& sender = on_another_qp ? t.b : t.a;
  t.a.Post(fetch, 1, t.target.Sge(8, 8), At(t.source));
  if (waits) t.AwaitSend();
  sender.Post(IBV_WR_RDMA_WRITE, 1, t.target.Sge(16, 8), At(t.source, 64), 0);  // a neighbour
  sender.Post(IBV_WR_RDMA_WRITE, kBad, t.target.Sge(0, 12), At(t.source, kPage),
              IBV_SEND_SIGNALED | flags);
  if (!waits) t.AwaitSend();
  Require(sender.AwaitSend() == IBV_WC_SUCCESS);
}

void ForwardRead(const std::string& faulty) {
  Forward(IBV_WR_RDMA_READ, false, faulty.empty() ? IBV_SEND_FENCE : 0);
}

void ForwardAtomic(const std::string& faulty) {
  Forward(IBV_WR_ATOMIC_FETCH_AND_ADD, faulty.empty(), 0);
}

void ForwardInline(const std::string& faulty) {
  Forward(IBV_WR_RDMA_READ, faulty.empty(), IBV_SEND_FENCE | IBV_SEND_INLINE);
}

void ForwardOnAnotherQp(const std::string& faulty) {
  Forward(IBV_WR_RDMA_READ, faulty.empty(), IBV_SEND_FENCE, true);
}

void ExceedReadDepth(const std::string& faulty) {
  Bench t({.max_rd_atomic = static_cast<uint8_t>(faulty.empty() ? 2 : 3), .max_dest_rd_atomic = 2});
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 6; ++i) t.a.Post(IBV_WR_RDMA_READ, 1, t.target.Sge(8 * i, 8), At(t.source));
    for (int i = 0; i < 6; ++i) t.AwaitSend();
  }
}

// The device and two threads all store to the byte, and only the last store is a mistake.
void ReuseInAnotherThread(const std::string&) {
  Bench t;
  t.source.bytes[70] = 1;
  t.a.Post(IBV_WR_RDMA_WRITE, kBad, t.source.Sge(64, 100), At(t.target));
  t.b.Post(IBV_WR_RDMA_WRITE, 1, t.target.Sge(kPage, 100), At(t.source));
  t.b.AwaitSend();
  std::thread([&] {
    t.source.bytes[69] = t.source.bytes[69];
    t.source.bytes[70] = 2;  // the guilty store
  }).join();
  t.AwaitSend();
}

// Everything here is allowed.
void ShareBuffers(const std::string&) {
  Bench t;
  for (int round = 0; round < 20; ++round) {
    // The device changes the source of sends that have not been polled, in every way that it can.
    t.source.bytes[0] = t.target.bytes[9] = round;
    for (int i = 0; i < 3; ++i) t.b.PostReceive(1, t.source.Sge(i));
    for (int i = 0; i < 3; ++i) t.a.Post(IBV_WR_SEND, 1, t.source.Sge(8 + i, 5000), {}, 0);
    t.a.Post(IBV_WR_RDMA_WRITE, 1, t.target.Sge(), At(t.source), 0);
    t.a.Post(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, t.source.Sge(16, 8), At(t.source, 24), 0);
    t.a.Post(IBV_WR_RDMA_READ, 1, t.source.Sge(0, 6000), At(t.target));
    for (int i = 0; i < 3; ++i) Require(t.b.AwaitReceive() == IBV_WC_SUCCESS);
    t.AwaitSend();
  }

  // The bytes on either side of a request are the program's.
  t.a.Post(IBV_WR_RDMA_WRITE, 1, t.source.Sge(1, 10), At(t.target));
  ++t.source.bytes[0];
  ++t.source.bytes[11];
  t.AwaitSend();

  // Receives are still posted when their memory goes, and the last send is never signaled.
  t.Deliver(1, 0);
  t.b.PostReceive(1, t.target.Sge());
  t.target.Deregister();
  t.target.Unmap();
  t.a.MoveTo(IBV_QPS_ERR);
  ++t.source.bytes[0];
}

// A reply overtakes the completion of the send that it answers, only if that is held back.
void RaceReply(const std::string&) {
  Bench t;
  t.a.PostReceive(1, t.target.Sge(kPage));
  t.b.PostReceive(1, t.target.Sge(0, kPage));
  t.a.Post(IBV_WR_SEND, 1, t.source.Sge(0, 8));
  t.b.AwaitReceive();
  t.b.Post(IBV_WR_SEND, 1, {}, {}, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  t.b.AwaitSend();
  t.a.AwaitReceive();
  const bool overtaken = !Poll(t.a.send_cq, 0ms);
  if (overtaken) t.AwaitSend();
  std::puts(overtaken ? "overtaken" : "in order");
}

void ThenEnd(const std::string& how) {
  ReuseUnsignaled("faulty");
  if (how == "kill") raise(SIGKILL);
  if (how == "hang") pause();
  _exit(std::atoi(how.c_str()));
}

void ThenFork(const std::string&) {
  Device opened_by_the_parent;
  if (fork() == 0) ThenEnd("0");
  Require(wait(nullptr) > 0);
}

void ExhaustRetries(const std::string&) {
  Bench t({.timeout = 8, .psn = 0x1234});
  t.b.DestroyQp();
  t.a.Post(IBV_WR_SEND, kBad, t.source.Sge(0, 8));
  t.a.Post(IBV_WR_SEND, 1, t.source.Sge(0, 8));
  t.AwaitSend(IBV_WC_RETRY_EXC_ERR);
}

void GetStuck(const std::string&) {
  Bench t;
  t.a.Post(IBV_WR_SEND, kBad, t.source.Sge());
  Require(!Poll(t.a.send_cq, 20ms));
  std::printf("stuck %#x\n", t.a.qp->qp_num);
  t.AwaitSend();
}

const Cases kCases = {
    {"reuse-after-delivery", ReuseAfterDelivery},
    {"reuse-unsignaled", ReuseUnsignaled},
    {"change-before-resend", ChangeBeforeResend},
    {"write-to-receive", WriteToReceive},
    {"write-to-read-target", WriteToReadTarget},
    {"deregister-in-flight", DeregisterInFlight},
    {"deregister-after-delivery", DeregisterAfterDelivery},
    {"unmap-source", UnmapSource},
    {"unmap-target", UnmapTarget},
    {"unmap-after-delivery", UnmapAfterDelivery},
    {"stale-lkey", StaleLkey},
    {"stale-rkey", StaleRkey},
    {"invalidate-locally", InvalidateLocally},
    {"invalidate-remotely", InvalidateRemotely},
    {"never-signal", NeverSignal},
    {"destroy-in-flight", DestroyInFlight},
    {"reset-after-delivery", ResetAfterDelivery},
    {"overrun-cq", OverrunCq},
    {"remap-source", RemapSource},
    {"remap-target", RemapTarget},
    {"remap-after-delivery", RemapAfterDelivery},
    {"overflow-send-queue", OverflowSendQueue},
    {"forward-read", ForwardRead},
    {"forward-atomic", ForwardAtomic},
    {"forward-inline", ForwardInline},
    {"forward-on-another-qp", ForwardOnAnotherQp},
    {"exceed-read-depth", ExceedReadDepth},
    // These have no twin.
    {"reuse-in-another-thread", ReuseInAnotherThread},
    {"share-buffers", ShareBuffers},
    {"race-reply", RaceReply},
    {"then-end", ThenEnd},
    {"then-fork", ThenFork},
    {"exhaust-retries", ExhaustRetries},
    {"get-stuck", GetStuck},
};

}  // namespace
}  // namespace softrvt::loopback

int main(int argc, char** argv) {
  return softrvt::loopback::RunCase(argc, argv, softrvt::loopback::kCases);
}
