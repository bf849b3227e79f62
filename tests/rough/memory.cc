// Memory that is not there.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>
#include <vector>

#include "tests/rough/cases.h"

namespace softrvt::loopback {
namespace {

constexpr size_t kTidBytes = 1 << 20;

void RegisterBadRanges(const std::string&) {
  Device device;
  const auto refused = [&](uint8_t* start, size_t bytes, int access) {
    errno = 0;
    ibv_mr* mr = ibv_reg_mr(device.pd, start, bytes, access);
    Require(mr == nullptr ? errno == EFAULT : ibv_dereg_mr(mr) == 0);
    return mr == nullptr;
  };
  for (const size_t bytes : {3 * kPage, 4096 * kPage}) {
    uint8_t* pages = MapPages(bytes);
    Require(!refused(pages, bytes, kAllAccess));
    mprotect(pages + bytes - kPage, kPage, PROT_READ);
    Require(refused(pages, bytes, IBV_ACCESS_LOCAL_WRITE));
    Require(!refused(pages, bytes, IBV_ACCESS_REMOTE_READ));
    mprotect(pages + bytes - kPage, kPage, PROT_NONE);
    Require(refused(pages, bytes, 0));
    Require(!refused(pages, bytes - kPage, 0));
    munmap(pages + kPage, kPage);
    Require(refused(pages, 2 * kPage, 0));
    Require(refused(pages + kPage - 1, 2, 0));
  }
  Require(refused(nullptr, kPage, 0));
}

// Spoils the last page, so that the fault comes in mid-message.
void Spoil(Memory& memory, const std::string& how) {
  void* page = memory.bytes.last(kPage).data();
  if (how == "truncate") {  // touching it then raises SIGBUS
    const int empty_file = memfd_create("empty", 0);
    Require(mmap(page, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty_file, 0) ==
            page);
    close(empty_file);
  } else {
    Require(munmap(page, kPage) == 0);
  }
}

void ReachSpoiled(Device& device, ibv_wr_opcode opcode, size_t bytes, bool local,
                  const std::string& how) {
  Memory near(device, bytes);
  Memory far(device, bytes);
  Pair pair(device);
  Spoil(local ? near : far, how);
  const size_t offset = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? bytes - 8 : 0;
  pair.b.PostReceive(1, far.Sge());
  pair.a.Post(opcode, 1, near.Sge(offset), At(far, offset));
  const ibv_wc_status status = pair.a.AwaitSend();
  std::printf("opcode %d, %zu bytes, %s: %s\n", opcode, bytes, local ? "local" : "remote",
              ibv_wc_status_str(status));
  Require(local ? status == IBV_WC_LOC_PROT_ERR : status != IBV_WC_SUCCESS);
  if (opcode == IBV_WR_SEND && !local) Require(pair.b.AwaitReceive() == IBV_WC_LOC_PROT_ERR);
}

void ReachEveryWay(const std::string& how) {
  Device device;
  Traffic bystander(device);
  for (const ibv_wr_opcode opcode :
       {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    for (const size_t bytes : {3 * kPage, kTidBytes}) {
      for (const bool local : {false, true}) ReachSpoiled(device, opcode, bytes, local, how);
    }
    bystander.Round();
  }
}

// The program sleeps, so it is the progress thread that meets the fault.
void ResendFromUnmapped(const std::string&) {
  Device device;
  Memory source(device);
  Pair pair(device);
  pair.a.Post(IBV_WR_SEND, 1, source.Sge());
  Require(!Poll(pair.a.send_cq, 5ms));
  Spoil(source, "unmap");
  usleep(50'000);
  Require(pair.a.AwaitSend() == IBV_WC_LOC_PROT_ERR);
}

// Servers often block every signal in their workers.
void ReachWithSignalsBlocked(const std::string&) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  ReachEveryWay("unmap");
}

// The program's own handler sees the program's fault, and none of the device's.
void CrashWithOwnHandler(const std::string& when) {
  const auto install = [] { signal(SIGSEGV, [](int) { _exit(42); }); };
  if (when == "early") install();
  Device device;
  Memory source(device);
  Pair pair(device);
  if (when == "late") install();
  source.Unmap();
  pair.a.Post(IBV_WR_SEND, 1, source.Sge());
  Require(pair.a.AwaitSend() == IBV_WC_LOC_PROT_ERR);
  std::puts("survived the device's fault");
  *static_cast<volatile uint8_t*>(source.bytes.data()) = 1;
}

// Returns the blocks, each of which starts with a pointer to the one before.
void* TakeAllOfTheHeap() {
  void* newest = nullptr;
  for (size_t bytes = 1 << 20; bytes >= sizeof newest; bytes -= bytes > 2048 ? bytes / 2 : 8) {
    while (void* block = malloc(bytes)) {
      *static_cast<void**>(block) = std::exchange(newest, block);
    }
  }
  return newest;
}

void RunOutOfMemory(const std::string&) {
  Device device;
  Traffic traffic(device, kTidBytes);  // its queues have yet to grow
  Memory sink(device);
  ibv_cq* cq = traffic.pair.b.send_cq;
  rlimit usual;
  getrlimit(RLIMIT_DATA, &usual);
  const rlimit none = {1, usual.rlim_max};

  for (int episode = 0; episode < 3; ++episode) {
    std::vector<ibv_qp*> qps;
    qps.reserve(10'000);
    Require(setrlimit(RLIMIT_DATA, &none) == 0);
    void* taken = TakeAllOfTheHeap();
    traffic.Round();
    traffic.Start();

    ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    while (ibv_qp* qp = ibv_create_qp(device.pd, &shape)) qps.push_back(qp);
    Require(errno == ENOMEM && qps.size() < qps.capacity());
    Require(traffic.pair.b.TryPost(IBV_WR_RDMA_WRITE, 1, sink.Sge(), At(sink)) == ENOMEM);
    traffic.Finish();
    for (ibv_qp* qp : qps) Require(ibv_destroy_qp(qp) == 0);

    while (taken != nullptr) free(std::exchange(taken, *static_cast<void**>(taken)));
    Require(setrlimit(RLIMIT_DATA, &usual) == 0);
    Traffic(device).Round();
  }
}

}  // namespace

Cases MemoryCases() {
  return {{"register-bad-ranges", RegisterBadRanges},
          {"reach-every-way", ReachEveryWay},
          {"resend-from-unmapped", ResendFromUnmapped},
          {"reach-with-signals-blocked", ReachWithSignalsBlocked},
          {"crash-with-own-handler", CrashWithOwnHandler},
          {"run-out-of-memory", RunOutOfMemory}};
}

}  // namespace softrvt::loopback
