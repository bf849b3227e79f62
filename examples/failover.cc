// Failing over from one device to another.
//
// Numbered messages go in batches over a connection on the first device. When a send fails, the
// rest go over a second connection, on the second device. Without --fixed, the sender repeats the
// send that failed and takes the flushed ones behind it for noise, so those are lost. With it, the
// sender repeats all that did not succeed, and the receiver drops copies: a send whose ACK was lost
// has failed, and has arrived all the same.
//
//   softrvt run --devices 2 --fault 'port down after 100th send' -- failover
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>

#include "examples/arguments.h"
#include "examples/connection.h"

namespace softrvt::examples {
namespace {

constexpr size_t kBatch = kQueueDepth / 2;
constexpr size_t kSlotBytes = sizeof(uint64_t);  // a message is its own number

// A connection with both ends on one device.
class Rail {
 public:
  explicit Rail(const char* address)
      : connection_(address),
        outbox_(connection_.client.Allocate(kBatch * kSlotBytes)),
        inbox_(connection_.server.Allocate(kQueueDepth * kSlotBytes)) {
    for (uint64_t slot = 0; slot < kQueueDepth; ++slot) Expect(slot);
  }

  const char* device() const { return connection_.client.pd()->context->device->name; }

  // Returns how each message's send ended. One that the device refused counts as flushed.
  std::vector<ibv_wc_status> Send(std::span<const uint64_t> messages) {
    std::memcpy(outbox_.data, messages.data(), messages.size_bytes());
    size_t posted = 0;
    while (posted < messages.size() && Post(posted)) ++posted;
    std::vector<ibv_wc_status> statuses(messages.size(), IBV_WC_WR_FLUSH_ERR);
    for (; posted > 0; --posted) {
      const auto wc = connection_.client.Poll(Clock::now() + std::chrono::minutes(1));
      Require(wc.has_value(), "no completion came");
      statuses[wc->wr_id] = wc->status;
    }
    return statuses;
  }

  // The next message that has arrived.
  std::optional<uint64_t> Receive() {
    const std::optional<ibv_wc> wc = connection_.server.Poll(Clock::now());
    if (!wc || wc->status != IBV_WC_SUCCESS) return std::nullopt;
    uint64_t message = 0;
    std::memcpy(&message, inbox_.data + wc->wr_id * kSlotBytes, kSlotBytes);
    Expect(wc->wr_id);
    return message;
  }

 private:
  bool Post(uint64_t slot) {
    ibv_sge sge = outbox_.Sge(slot * kSlotBytes, kSlotBytes);
    ibv_send_wr wr{.wr_id = slot,
                   .sg_list = &sge,
                   .num_sge = 1,
                   .opcode = IBV_WR_SEND,
                   .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad_wr = nullptr;
    return ibv_post_send(connection_.client.qp(), &wr, &bad_wr) == 0;
  }

  // If the device refuses, it is gone, and the sender finds that out too.
  void Expect(uint64_t slot) {
    ibv_sge sge = inbox_.Sge(slot * kSlotBytes, kSlotBytes);
    ibv_recv_wr wr{.wr_id = slot, .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* bad_wr = nullptr;
    ibv_post_recv(connection_.server.qp(), &wr, &bad_wr);
  }

  Connection connection_;
  Buffer outbox_;
  Buffer inbox_;
};

// Returns what the receiver delivered.
std::vector<uint64_t> Transfer(const std::vector<uint64_t>& messages, bool fixed) {
  const char* second_address = std::getenv("RDMA_SECOND_ADDRESS");
  Rail primary(nullptr), backup(second_address ? second_address : "127.0.0.2");
  Rail* rail = &primary;
  std::deque<uint64_t> unsent(messages.begin(), messages.end());
  std::vector<uint64_t> delivered;
  while (!unsent.empty()) {
    std::vector<uint64_t> batch;
    for (; batch.size() < kBatch && !unsent.empty(); unsent.pop_front()) {
      batch.push_back(unsent.front());
    }
    const std::vector<ibv_wc_status> statuses = rail->Send(batch);
    while (const std::optional<uint64_t> message = rail->Receive()) {
      const bool copy = !delivered.empty() && *message <= delivered.back();
      if (!fixed || !copy) delivered.push_back(*message);
    }
    if (statuses.back() == IBV_WC_SUCCESS) continue;

    Require(rail == &primary, "both devices have failed");
    rail = &backup;
    std::printf("failed over from %s to %s\n", primary.device(), backup.device());
    for (size_t i = batch.size(); i-- > 0;) {
      if (statuses[i] == IBV_WC_SUCCESS || (!fixed && statuses[i] == IBV_WC_WR_FLUSH_ERR)) continue;
      unsent.push_front(batch[i]);
    }
  }
  return delivered;
}

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  std::vector<uint64_t> messages(arguments.Number("--messages", 1000));
  arguments.Finish();

  std::iota(messages.begin(), messages.end(), 1);
  const std::vector<uint64_t> delivered = Transfer(messages, fixed);
  const bool right = delivered == messages;
  std::printf("%s%zu messages sent, %zu delivered\n", right ? "" : "WRONG: ", messages.size(),
              delivered.size());
  return right ? 0 : 1;
}
