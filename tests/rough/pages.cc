// Registered pages that are replaced by others, or that a child inherits.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "tests/rough/cases.h"

namespace softrvt::loopback {
namespace {

constexpr int kBoth = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr size_t kBytes = 1 << 20;

// Whether work reaches these bytes under the region's key. Every kind of work must agree.
bool Reaches(Device& device, ibv_mr* mr, uint8_t* bytes) {
  const ibv_sge there = {reinterpret_cast<uintptr_t>(bytes), 8, mr->lkey};
  Memory near(device, kPage, 'n');
  int successes = 0;
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    Pair as_target(device);
    as_target.a.Post(opcode, 1, near.Sge(0, 8), {there.addr, mr->rkey});
    successes += as_target.a.AwaitSend() == IBV_WC_SUCCESS;
    Pair as_local(device);
    as_local.a.Post(opcode, 1, there, At(near));
    successes += as_local.a.AwaitSend() == IBV_WC_SUCCESS;
  }
  Require(successes == 0 || successes == 6);
  return successes > 0;
}

// Registers `bytes`, and has `replace` put new memory at `lost`. The bytes at `kept` stay.
void RequireLoss(Device& device, uint8_t* bytes, size_t size, uint8_t* lost, uint8_t* kept,
                 const auto& replace) {
  ibv_mr* old = ibv_reg_mr(device.pd, bytes, size, kAllAccess);
  Require(old != nullptr && Reaches(device, old, lost));
  replace();
  std::memset(lost, 'x', 8);
  Require(!Reaches(device, old, lost) && std::count(lost, lost + 8, 'x') == 8);
  Require(kept == nullptr || Reaches(device, old, kept));

  ibv_mr* fresh = ibv_reg_mr(device.pd, lost, 8, kAllAccess);
  Require(fresh != nullptr && Reaches(device, fresh, lost));
  Require(ibv_dereg_mr(old) == 0 && ibv_dereg_mr(fresh) == 0);
}

// Behind the back of every hook, so that it is the unmapping that has to be seen.
void MapUnseen(void* at, size_t size) {
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  auto* own_syscall = reinterpret_cast<long (*)(long, ...)>(dlsym(libc, "syscall"));
  Require(own_syscall(SYS_mmap, at, size, kBoth, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) ==
          reinterpret_cast<long>(at));
}

void ReplaceMappings(Device& device, bool can_move) {
  const auto replace_page = [&](const auto& replace) {
    uint8_t* pages = MapPages(3 * kPage);
    uint8_t* page = pages + kPage;
    RequireLoss(device, pages + 8, 3 * kPage - 16, page, page - 8, [&] { replace(page); });
  };
  replace_page([](void* page) { munmap(page, 1), MapUnseen(page, kPage); });
  replace_page([](void* page) { syscall(SYS_munmap, page, kPage), MapUnseen(page, kPage); });
  replace_page([](void* page) { mmap(page, kPage, kBoth, kAnonymous | MAP_FIXED, -1, 0); });
  replace_page([](void* page) { madvise(page, kPage, MADV_DONTNEED); });
  constexpr int kMove = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (can_move) {
    replace_page([](void* page) { mremap(MapPages(kPage), kPage, kPage, kMove, page); });
    replace_page([](void* page) {
      mremap(page, kPage, kPage, kMove, MapPages(kPage)), MapUnseen(page, kPage);
    });
  }
  replace_page(
      [](uint8_t* page) { mremap(page - kPage, 3 * kPage, kPage, 0), MapUnseen(page, kPage); });

  const int segment = shmget(IPC_PRIVATE, kBytes, 0600);
  auto* shared = static_cast<uint8_t*>(shmat(segment, nullptr, 0));
  Require(shmctl(segment, IPC_RMID, nullptr) == 0);
  RequireLoss(device, shared, kBytes, shared + kBytes - 8, nullptr,
              [&] { shmdt(shared), MapUnseen(shared, kBytes); });
}

// The allocator gives the block's pages back, and then the same addresses out again.
void ReplaceByFree(Device& device, size_t size) {
  auto* block = static_cast<uint8_t*>(malloc(size));
  const uintptr_t address = reinterpret_cast<uintptr_t>(block);
  RequireLoss(device, block, size, block + size / 2, nullptr, [&] {
    free(block);
    block = static_cast<uint8_t*>(malloc(size));
    Require(reinterpret_cast<uintptr_t>(block) == address);
  });
  free(block);
}

void ReplaceHeap(Device& device) {
  Require(mallopt(M_MMAP_THRESHOLD, kBytes) == 1);
  ReplaceByFree(device, 64 * kBytes);
  auto* block = static_cast<uint8_t*>(malloc(8 * kBytes));
  uint8_t* tail = block + 4 * kBytes;
  RequireLoss(device, block, 8 * kBytes, tail, block, [&] {
    Require(realloc(block, 2 * kBytes) == tail - 4 * kBytes);
    MapUnseen(tail - reinterpret_cast<uintptr_t>(tail) % kPage, kPage);
  });

  // What the device allocates while it works must not come to lie on top of the block.
  const auto trim = [&] {
    free(malloc(kBytes / 2));
    void* volatile room = malloc(8 * kBytes);
    auto* top = static_cast<uint8_t*>(malloc(16 * kBytes));
    free(room);
    RequireLoss(device, top, 16 * kBytes, top + 8 * kBytes, nullptr, [&] {
      free(top);
      Require(malloc(28 * kBytes) != nullptr);
    });
  };
  Require(mallopt(M_MMAP_THRESHOLD, 32 * kBytes) == 1 &&
          mallopt(M_TRIM_THRESHOLD, 12 * kBytes) == 1);
  trim();
  std::thread(trim).join();
}

// Asks UCX to install its hooks, which overwrite libc's code.
void HookWithUcx() {
  void* ucm = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
  Require(ucm != nullptr);
  using Callback = void (*)(int, void*, void*);
  auto* set_handler =
      reinterpret_cast<int8_t (*)(int, int, Callback, void*)>(dlsym(ucm, "ucm_set_event_handler"));
  constexpr int kUnmapped = 1 << 17;
  static int events = 0;
  Require(set_handler(kUnmapped, 0, [](int, void*, void*) { ++events; }, nullptr) == 0);
  events = 0;
  munmap(MapPages(kPage), kPage);
  Require(events > 0);
}

void ReplaceEveryWay(const std::string& hooks) {
  Device device;
  if (hooks == "ucx") HookWithUcx();
  ReplaceMappings(device, hooks != "ucx");  // its hook drops the address of MREMAP_FIXED
  ReplaceHeap(device);
}

// None of this changes the pages that an adapter would have pinned.
void KeepPages(const std::string&) {
  Device device;
  auto* pages =
      static_cast<uint8_t*>(mmap(nullptr, 4 * kPage, kBoth, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  uint8_t* page = pages + kPage;
  ibv_mr* mr = ibv_reg_mr(device.pd, page, kPage, kAllAccess);
  Require(madvise(page, kPage, MADV_DONTNEED) == 0 && munmap(page + 1, kPage) != 0);
  Require(munmap(pages, kPage) == 0 && munmap(page + kPage, 2 * kPage) == 0);
  Require(mremap(page, kPage, 2 * kPage, 0) == page);
  Require(mmap(page, kPage, kBoth, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  const pid_t child = fork();
  if (child == 0) _exit(munmap(page, kPage));
  Require(waitpid(child, nullptr, 0) == child);
  Require(Reaches(device, mr, page) && ibv_dereg_mr(mr) == 0);

  auto* block = static_cast<uint8_t*>(malloc(64));
  mr = ibv_reg_mr(device.pd, block, 64, kAllAccess);
  free(malloc(64 * kBytes));
  Require(Reaches(device, mr, block) && ibv_dereg_mr(mr) == 0);
}

void ForkAfterForkInit(const std::string& how) {
  Require(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
  if (how == "call") Require(ibv_fork_init() == 0);
  Device device;
  Memory memory(device, kBytes, 7);
  uint8_t* withheld = MapPages(kPage);
  Require(madvise(withheld, kPage, MADV_DONTFORK) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(memory.IsAll(7) && msync(withheld, kPage, MS_ASYNC) != 0 ? 0 : 1);
  int status = -1;
  Require(waitpid(child, &status, 0) == child && status == 0);
}

long BytesRead() {
  std::string name;
  long bytes = -1;
  std::ifstream("/proc/self/io") >> name >> bytes;
  return bytes;
}

// Prints how much the provider read to register a buffer above many other mappings.
void RegisterAmongMappings(const std::string&) {
  constexpr size_t kPages = 10'000;
  Device device;
  uint8_t* pages = MapPages(kPages * kPage + kBytes);
  for (size_t i = 0; i < kPages; i += 2) Require(mprotect(pages + i * kPage, kPage, 0) == 0);
  const Memory first(device);
  const long before = BytesRead();
  ibv_mr* mr = ibv_reg_mr(device.pd, pages + kPages * kPage, kBytes, kAllAccess);
  std::printf("%ld\n", BytesRead() - before);
  Require(before > 0 && mr != nullptr && ibv_dereg_mr(mr) == 0);
}

// Sends bytes that nothing has set, as a structure's padding is.
void SendUnsetBytes(const std::string&) {
  Device device;
  Traffic traffic(device, kBytes);
  traffic.Round();
  void* block = malloc(kBytes);
  ibv_mr* mr = ibv_reg_mr(device.pd, block, kBytes, kAllAccess);
  for (const uint32_t size : {8U, uint32_t{kBytes}}) {
    traffic.pair.a.Post(IBV_WR_RDMA_WRITE, 1, {reinterpret_cast<uintptr_t>(block), size, mr->lkey},
                        At(traffic.written));
    Require(traffic.pair.a.AwaitSend() == IBV_WC_SUCCESS);
  }
  Require(ibv_dereg_mr(mr) == 0);
  free(block);
}

}  // namespace

Cases PageCases() {
  return {{"replace-every-way", ReplaceEveryWay},
          {"keep-pages", KeepPages},
          {"fork-after-fork-init", ForkAfterForkInit},
          {"register-among-mappings", RegisterAmongMappings},
          {"send-unset-bytes", SendUnsetBytes}};
}

}  // namespace softrvt::loopback
