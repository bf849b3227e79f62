// Completion IDs, as in Linux's NFS client (xprtrdma).
//
// A log that names a request by the address of its context is ambiguous, because contexts are
// reused. With --fixed, a post and its completion are logged with the CQ's ID and a running
// completion ID. The pair is reached through the wr_id, which is valid even in an error completion.
// softrvt numbers requests in the same way, so this log lines up with its trace and its findings.
#include <cinttypes>

#include "examples/arguments.h"
#include "examples/connection.h"

namespace softrvt::examples {
namespace {

struct Context {
  const char* what = nullptr;  // null while it is free
  uint32_t cq_id = 0;
  uint64_t cid = 0;
};

class LoggedEndpoint {
 public:
  LoggedEndpoint(Endpoint& end, uint32_t cq_id, bool fixed)
      : end_(end), cq_id_(cq_id), fixed_(fixed), buffer_(end.Allocate(kPageBytes)) {}

  void Receive() { end_.PostReceive(Begin("receive"), buffer_.Sge(0, kPageBytes)); }

  void Send() {
    ibv_sge sge = buffer_.Sge(0, 64);
    end_.PostSend(Begin("send"), {&sge, 1}, IBV_SEND_SIGNALED);
  }

  void Complete() {
    const std::optional<ibv_wc> wc = end_.Poll(Clock::now() + std::chrono::minutes(1));
    Require(wc.has_value(), "no completion came");
    Context& context = contexts_[wc->wr_id];
    Log("done", context);
    std::printf(" status=%s\n", ibv_wc_status_str(wc->status));
    context.what = nullptr;
  }

 private:
  uint64_t Begin(const char* what) {
    Context* context = std::ranges::find(contexts_, nullptr, &Context::what);
    *context = {what, cq_id_, ++last_cid_};
    Log("post", *context);
    std::putchar('\n');
    return context - contexts_;
  }

  void Log(const char* event, const Context& context) const {
    std::printf("%s %-7s ", event, context.what);
    if (fixed_) {
      std::printf("cq.id=%" PRIu32 " cid=%" PRIu64, context.cq_id, context.cid);
    } else {
      std::printf("context=%p", static_cast<const void*>(&context));
    }
  }

  Endpoint& end_;
  uint32_t cq_id_;
  bool fixed_;
  Buffer buffer_;
  Context contexts_[2 * kQueueDepth];
  uint64_t last_cid_ = 0;
};

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  arguments.Finish();

  Connection connection;
  LoggedEndpoint client(connection.client, 1, fixed);  // CQs in the order of their creation
  LoggedEndpoint server(connection.server, 2, fixed);

  for (int i = 0; i < 3; ++i) {
    server.Receive();
    client.Send();
    server.Complete();
    client.Complete();
  }

  // This one finds no receive, and is still being retried when the connection goes. Which of the
  // four sends failed?
  client.Send();
  connection.client.Disconnect();
  client.Complete();
  return 0;
}
