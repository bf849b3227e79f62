// Learns of each transfer from its last byte, with no verbs call that ThreadSanitizer could take
// for synchronisation with the thread that moved the data.
#include <cstring>
#include <thread>

#include "tests/check/loopback.h"

namespace softrvt::loopback {
namespace {

void Transfer(Device& device, ibv_wr_opcode opcode, size_t bytes) {
  constexpr uint8_t kMark = 7;
  Pair pair(device);
  const Memory from(device, bytes, kMark), to(device, bytes);
  const bool read = opcode == IBV_WR_RDMA_READ;
  pair.a.Post(opcode, 1, (read ? to : from).Sge(), At(read ? from : to));
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (__atomic_load_n(&to.bytes.back(), __ATOMIC_RELAXED) != kMark) {
    Require(std::chrono::steady_clock::now() < deadline);
    std::this_thread::sleep_for(1ms);
  }
  Require(to.IsAll(kMark));
  if (read) std::memset(from.bytes.data(), 0, bytes);
  Require(pair.a.AwaitSend() == IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace softrvt::loopback

int main() {
  using namespace softrvt::loopback;
  Device device;
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    for (const size_t bytes : {64, 1000, 1 << 20}) Transfer(device, opcode, bytes);
  }
}
