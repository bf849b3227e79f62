#include <algorithm>

#include "tests/rough/cases.h"

namespace softrvt::loopback {

Traffic::Traffic(Device& device, size_t bytes)
    : source(device, bytes),
      written(device, bytes),
      received(device, bytes),
      pair(device, {.timeout = 16}) {}

void Traffic::Start() {
  std::ranges::fill(source.bytes, ++fill);
  pair.b.PostReceive(1, received.Sge());
  pair.a.Post(IBV_WR_RDMA_WRITE, 1, source.Sge(), At(written), 0);
  pair.a.Post(IBV_WR_SEND, 2, source.Sge());
}

void Traffic::Finish() {
  Require(pair.b.AwaitReceive() == IBV_WC_SUCCESS && pair.a.AwaitSend() == IBV_WC_SUCCESS);
  Require(written.IsAll(fill) && received.IsAll(fill));
}

}  // namespace softrvt::loopback

int main(int argc, char** argv) {
  using namespace softrvt::loopback;
  Cases cases = MemoryCases();
  cases.merge(ProcessCases());
  cases.merge(LoadCases());
  cases.merge(PageCases());
  cases.merge(SignalCases());
  return RunCase(argc, argv, cases);
}
