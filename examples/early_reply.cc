// A race between threads, which a sweep of seeds finds.
//
// One thread of an RPC client makes calls, and another hands each reply to the call that waits for
// it. Without --fixed, a call enters the table after its request has been posted. A round trip
// takes microseconds and the entry nanoseconds, so that nearly always works. But if the caller is
// held up between the two, the reply finds no entry and is thrown away.
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "examples/arguments.h"
#include "examples/rpc.h"

namespace softrvt::examples {
namespace {

class Client {
 public:
  Client(const sockaddr_in& server, unsigned calls, bool fixed)
      : channel_(server), fixed_(fixed), receiver_([this, calls] { ReceiveReplies(calls); }) {}

  // Nothing if no reply comes.
  std::optional<uint64_t> Call(Message request) {
    std::future<uint64_t> reply;
    if (fixed_) reply = Expect(request.call);
    channel_.Send(request);
    if (!fixed_) reply = Expect(request.call);
    if (reply.wait_for(std::chrono::seconds(2)) != std::future_status::ready) return std::nullopt;
    return reply.get();
  }

 private:
  std::future<uint64_t> Expect(uint64_t call) {
    const std::lock_guard lock(mutex_);
    return waiting_[call].get_future();
  }

  void ReceiveReplies(unsigned count) {
    for (std::optional<Message> reply; count > 0 && (reply = channel_.Receive()); --count) {
      const std::lock_guard lock(mutex_);
      if (auto entry = waiting_.extract(reply->call)) entry.mapped().set_value(reply->value);
    }
  }

  Channel channel_;
  const bool fixed_;
  std::mutex mutex_;
  std::map<uint64_t, std::promise<uint64_t>> waiting_;
  std::jthread receiver_;
};

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  const bool fixed = arguments.Flag("--fixed");
  const unsigned calls = arguments.Number("--calls", 3);
  arguments.Finish();

  const Server server([](Message request) { return 2 * request.value; });
  Client client(server.address(), calls, fixed);
  for (unsigned call = 1; call <= calls; ++call) {
    if (client.Call({call, call}) == 2 * call) continue;
    std::printf("call %u of %u got no reply\n", call, calls);
    return 1;
  }
}
