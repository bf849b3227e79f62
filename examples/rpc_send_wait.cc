// An RPC must wait for its Send completion, as in Linux's NFS client (xprtrdma).
//
// A call's payload is gathered straight from the caller's page. The reply can come before the Send
// has completed, because the ACK was lost or is late. If the RPC ends on the reply, the caller
// reuses the page while the transport may still resend from it, and the new contents go out on the
// wire. The server discards the duplicate, so nothing looks wrong. See docs/tutorial.md.
#include <cstring>
#include <string_view>

#include "examples/arguments.h"
#include "examples/connection.h"

namespace softrvt::examples {
namespace {

constexpr std::string_view kFileData = "public: the contents of a file";
constexpr std::string_view kSecret = "SECRET: the page's next owner.";

// A call is its XID, counted from 1, and then any payload. A reply is the XID alone.
using Xid = uint32_t;

// The opcode of an error completion means nothing, so the wr_id tells the queues apart.
constexpr uint64_t kReceive = 0;  // a send has its XID

// What the completions of one end have told it so far.
struct Progress {
  Xid posted = 0;
  Xid sent = 0;
  Xid received = 0;
  bool failed = false;

  void Note(const ibv_wc& wc) {
    ++(wc.wr_id == kReceive ? received : sent);
    failed |= wc.status != IBV_WC_SUCCESS;
  }
  bool send_queue_full() const { return posted - sent == kQueueDepth; }
};

class Server {
 public:
  explicit Server(Endpoint& end) : end_(end), call_(end.Allocate(kPageBytes)) {
    end_.PostReceive(kReceive, call_.Sge(0, kPageBytes));
  }

  void AnswerOneCall() {
    while (done_.received == done_.posted || done_.send_queue_full()) done_.Note(end_.Await());
    Xid xid = 0;
    std::memcpy(&xid, call_.data, sizeof xid);
    Require(xid == ++done_.posted, "each call arrives once, and in order");
    end_.PostReceive(kReceive, call_.Sge(0, kPageBytes));
    ibv_sge reply{.addr = reinterpret_cast<uintptr_t>(&xid), .length = sizeof xid};
    end_.PostSend(xid, {&reply, 1}, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  }

  void Drain() {
    while (done_.sent < done_.posted) done_.Note(end_.Await());
  }

 private:
  Endpoint& end_;
  Buffer call_;
  Progress done_;
};

class Client {
 public:
  Client(Endpoint& end, bool fixed)
      : end_(end),
        fixed_(fixed),
        headers_(end.Allocate(kQueueDepth * sizeof(Xid))),
        reply_(end.Allocate(sizeof(Xid))) {}

  void SendCall(std::optional<ibv_sge> payload) {
    while (done_.send_queue_full()) done_.Note(end_.Await());
    const Xid xid = ++done_.posted;
    const size_t slot = xid % kQueueDepth * sizeof xid;  // ours until this Send completes
    std::memcpy(headers_.data + slot, &xid, sizeof xid);
    std::vector<ibv_sge> sges = {headers_.Sge(slot, sizeof xid)};
    if (payload) sges.push_back(*payload);
    borrows_pages_ = payload.has_value();
    end_.PostReceive(kReceive, reply_.Sge(0, sizeof xid));
    end_.PostSend(xid, sges, IBV_SEND_SIGNALED);
  }

  // When this returns, the caller has its pages back. False if the RPC timed out.
  bool FinishCall(Clock::time_point deadline) {
    while (done_.received < done_.posted) HandleCompletion(deadline);
    // The fix. Only a call that borrows the caller's pages has any need to wait.
    if (fixed_ && borrows_pages_ && done_.sent < done_.posted) {
      ++reply_waits_for_send_;
      while (done_.sent < done_.posted) HandleCompletion(deadline);
    }
    return !done_.failed;
  }

  void Drain() {
    while (done_.sent < done_.posted) HandleCompletion(Clock::time_point::max());
  }

  unsigned reply_waits_for_send() const { return reply_waits_for_send_; }

 private:
  // A timeout disconnects. That flushes every request, so no wait for a completion is endless.
  void HandleCompletion(Clock::time_point deadline) {
    std::optional<ibv_wc> wc = end_.Poll(done_.failed ? Clock::time_point::max() : deadline);
    if (!wc) {
      std::puts("RPC timed out: disconnecting");
      end_.Disconnect();
      done_.failed = true;
      wc = end_.Poll(Clock::time_point::max());
    }
    if (wc->status != IBV_WC_SUCCESS) {
      std::printf("%s ended: %s\n", wc->wr_id == kReceive ? "Receive" : "Send",
                  ibv_wc_status_str(wc->status));
    }
    done_.Note(*wc);
  }

  Endpoint& end_;
  bool fixed_;
  Buffer headers_;
  Buffer reply_;
  Progress done_;
  bool borrows_pages_ = false;
  unsigned reply_waits_for_send_ = 0;
};

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  const bool no_payload = arguments.Flag("--no-payload");
  const unsigned calls = arguments.Number("--calls", 1);
  const std::chrono::milliseconds timeout(arguments.Number("--timeout-ms", 60'000));
  arguments.Finish();

  Connection connection;
  Server server(connection.server);
  Client client(connection.client, fixed);
  const Buffer page = connection.client.Allocate(kPageBytes);

  unsigned answered = 0;
  for (; answered < calls; ++answered) {
    std::ranges::copy(kFileData, page.data);
    client.SendCall(no_payload ? std::nullopt : std::optional(page.Sge(0, kFileData.size())));
    server.AnswerOneCall();
    const bool ok = client.FinishCall(Clock::now() + timeout);
    std::ranges::copy(kSecret, page.data);  // the RPC is over, so the page is reused
    if (!ok) break;
  }

  client.Drain();
  if (answered == calls) server.Drain();
  std::printf("calls %u, reply_waits_for_send %u\n", answered, client.reply_waits_for_send());
  return answered == calls ? 0 : 1;
}
