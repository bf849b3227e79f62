// Moves a mebibyte between two QPs through the stock libibverbs, for `softrvt doctor`. It is a
// program of its own so that `softrvt` starts, and can say so, where libibverbs is missing.
#include <unistd.h>

#include <numeric>

#include "cli/doctor/plain_verbs.h"

namespace {

constexpr uint32_t kWords = 1 << 18;
constexpr unsigned kPatienceSeconds = 20;

alignas(4096) struct {
  uint32_t source[kWords];
  uint32_t sink[kWords];
} memory;

}  // namespace

int main() {
  using namespace softrvt::plain_verbs;
  alarm(kPatienceSeconds);
  ibv_pd* pd = OpenFirstDevice();
  const ibv_mr* mr = Register(pd, &memory, sizeof memory);
  ibv_cq* cq = Made(ibv_create_cq(pd->context, 1, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp* requester = CreateQp(pd, cq, 1);
  ibv_qp* responder = CreateQp(pd, cq, 1);
  Connect(responder, requester->qp_num);
  Connect(requester, responder->qp_num);

  std::iota(memory.source, memory.source + kWords, 1);
  Post(requester, IBV_WR_RDMA_WRITE, mr, sizeof memory.source,
       reinterpret_cast<uintptr_t>(memory.sink), mr->rkey);
  AwaitSuccess(cq);
  if (std::memcmp(memory.source, memory.sink, sizeof memory.sink) != 0) {
    Quit("WRITE", "the bytes that arrived are not those that were sent");
  }
}
