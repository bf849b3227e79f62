// Counting signaled sends, as in Linux's RDS.
//
// The sender signals only every fourth send, and those that need a notification. One completion
// retires the whole run of ring entries before it. Without --fixed, shutdown waits for an empty
// ring, and hangs: the last sends are unsignaled, and never complete. With it, shutdown waits for a
// count of signaled sends to reach zero.
#include <cstring>

#include "examples/arguments.h"
#include "examples/connection.h"

namespace softrvt::examples {
namespace {

constexpr uint64_t kSignalEvery = 4;
constexpr size_t kSlotBytes = sizeof(uint64_t);  // a message is its own number

struct Message {
  bool notify = false;
  bool malformed = false;  // has too many SGEs, so the post fails there
};

class Sender {
 public:
  explicit Sender(Endpoint& end) : end_(end), slots_(end.Allocate(kQueueDepth * kSlotBytes)) {}

  // Posts the messages as one chain.
  void Post(const std::vector<Message>& messages) {
    Require(in_ring() + messages.size() <= kQueueDepth, "the ring has room");
    std::vector<ibv_send_wr> chain(messages.size());
    std::vector<ibv_sge> sges(messages.size() + kMaxSge);
    for (size_t i = 0; i < chain.size(); ++i, ++head_) {
      const bool signaled = messages[i].notify || (head_ + 1) % kSignalEvery == 0;
      const size_t slot = head_ % kQueueDepth;
      is_signaled_[slot] = signaled;
      signaled_sends_ += signaled;  // before the post: in RDS a completion can come at once
      std::memcpy(slots_.data + slot * kSlotBytes, &head_, kSlotBytes);
      sges[i] = slots_.Sge(slot * kSlotBytes, kSlotBytes);
      chain[i] = {.wr_id = head_,
                  .next = i + 1 < chain.size() ? &chain[i + 1] : nullptr,
                  .sg_list = &sges[i],
                  .num_sge = messages[i].malformed ? int{kMaxSge} + 1 : 1,
                  .opcode = IBV_WR_SEND,
                  .send_flags = signaled ? unsigned{IBV_SEND_SIGNALED} : 0U};
    }
    ibv_send_wr* bad_wr = nullptr;
    if (ibv_post_send(end_.qp(), chain.data(), &bad_wr) == 0) return;

    // Those before bad_wr are posted and will complete. Only the others are taken back.
    const int before = signaled_sends_;
    while (head_ > bad_wr->wr_id) signaled_sends_ -= is_signaled_[--head_ % kQueueDepth];
    std::printf("  the post failed at request %td of %zu: signaled sends %d -> %d\n",
                bad_wr - chain.data() + 1, chain.size(), before, signaled_sends_);
  }

  // False if it hangs.
  bool Shutdown(bool fixed) {
    const auto patience = std::chrono::seconds(fixed ? 60 : 1);
    while (fixed ? signaled_sends_ > 0 : in_ring() > 0) {
      const std::optional<ibv_wc> wc = end_.Poll(Clock::now() + patience);
      if (!wc) {
        std::printf("  HANG: %u ring entries will never complete\n", in_ring());
        return false;
      }
      Retire(*wc);
    }
    std::printf("  shut down: completions %d, flushed %d, signaled sends %d, ring entries %u\n",
                completions_, flushed_, signaled_sends_, in_ring());
    return true;
  }

 private:
  unsigned in_ring() const { return head_ - tail_; }

  // In a flush unsignaled sends complete too, so the count falls by the signaled entries that are
  // retired, and not by one for each completion.
  void Retire(const ibv_wc& wc) {
    Require(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR,
            ibv_wc_status_str(wc.status));
    ++completions_;
    flushed_ += wc.status == IBV_WC_WR_FLUSH_ERR;
    while (tail_ <= wc.wr_id) signaled_sends_ -= is_signaled_[tail_++ % kQueueDepth];
    Require(signaled_sends_ >= 0, "the count is never negative");
  }

  Endpoint& end_;
  Buffer slots_;
  bool is_signaled_[kQueueDepth] = {};
  uint64_t head_ = 0;  // the ring holds messages [tail_, head_)
  uint64_t tail_ = 0;
  int signaled_sends_ = 0;
  int completions_ = 0;
  int flushed_ = 0;
};

// Posts `messages`, of which the peer takes `delivered`, and shuts down.
bool Run(const char* name, const std::vector<Message>& messages, uint64_t delivered, bool fixed) {
  std::printf("%s\n", name);
  Connection connection;
  const Buffer inbox = connection.server.Allocate(kQueueDepth * kSlotBytes);
  for (uint64_t i = 0; i < delivered; ++i) {
    connection.server.PostReceive(i, inbox.Sge(i * kSlotBytes, kSlotBytes));
  }
  Sender sender(connection.client);
  sender.Post(messages);
  for (uint64_t i = 0; i < delivered; ++i) {
    connection.server.Await();
    Require(std::memcmp(inbox.data + i * kSlotBytes, &i, kSlotBytes) == 0, "messages keep order");
  }
  if (delivered == 0) connection.client.Disconnect();
  return sender.Shutdown(fixed);
}

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  arguments.Finish();

  std::vector<Message> messages(10);
  messages[1].notify = true;
  bool ok = Run("ten sends, the last two unsignaled", messages, 10, fixed);
  ok &= Run("a flush, with none delivered", messages, 0, fixed);
  messages[4].malformed = true;
  ok &= Run("a chain that fails half way", messages, 4, fixed);
  return ok ? 0 : 1;
}
