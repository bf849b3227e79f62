// A bug that needs a port to go down at the right moment.
//
// A client makes deposits, and if one gets no reply it connects again and repeats it. That is right
// if the request was lost. If the port went down in the microseconds between the request's arrival
// and the reply's, the deposit is made twice. With --fixed, the server knows a repeat by its
// number.
#include <thread>

#include "examples/arguments.h"
#include "examples/rpc.h"

namespace softrvt::examples {
namespace {

using namespace std::chrono_literals;

class Account {
 public:
  explicit Account(bool fixed) : fixed_(fixed) {}

  uint64_t Deposit(Message request) {
    if (!fixed_ || request.call > last_call_) balance_ += request.value;
    last_call_ = request.call;
    return balance_;
  }

 private:
  const bool fixed_;
  uint64_t last_call_ = 0;
  uint64_t balance_ = 0;
};

class Client {
 public:
  explicit Client(const sockaddr_in& server) : server_(server) {}

  uint64_t Call(Message request) {
    for (;;) {
      if (!channel_) channel_.emplace(server_);
      channel_->Send(request);
      if (const std::optional<Message> reply = channel_->Receive()) return reply->value;
      channel_.reset();
      std::this_thread::sleep_for(1s);
    }
  }

 private:
  const sockaddr_in server_;
  std::optional<Channel> channel_;
};

}  // namespace
}  // namespace softrvt::examples

int main(int argc, char** argv) {
  using namespace softrvt::examples;
  Arguments arguments(argc, argv);
  Account account(arguments.Flag("--fixed"));
  const unsigned deposits = arguments.Number("--deposits", 200);
  arguments.Finish();

  const Server server([&](Message request) { return account.Deposit(request); });
  Client client(server.address());
  for (unsigned call = 1; call <= deposits; ++call) {
    const uint64_t balance = client.Call({call, 1});
    if (balance != call) {
      std::printf("after %u deposits of 1, the balance is %lu\n", call, balance);
      return 1;
    }
    std::this_thread::sleep_for(50us);
  }
}
