// softrvt-agent: makes verbs calls on this host's RDMA device for `softrvt conform --agent`.
#include <netinet/tcp.h>

#include <algorithm>
#include <cstdio>

#include "conformance/agent/device.h"
#include "conformance/target/socket.h"

namespace softrvt::conformance {
namespace {

constexpr char kUsage[] = R"(usage: softrvt-agent [--once] ADDRESS:PORT

Makes verbs calls for `softrvt conform --agent ADDRESS:PORT`, on the RDMA device that has ADDRESS
as a RoCEv2 GID. It listens on that address alone. Port 0 picks a free one.
There is no authentication: whoever can connect can make the device send to any address.

  --once  exit when the first suite disconnects
)";

void ServeSuite(Socket suite, const Port& port) {
  suite.SetOption(IPPROTO_TCP, TCP_NODELAY, 1);
  suite.SetOption(SOL_SOCKET, SO_KEEPALIVE, 1);  // a suite that vanishes must not hold the agent
  std::optional<DeviceVerbs> verbs;
  while (const auto call = suite.Receive()) {
    if (call->name() != "begin") {
      suite.Send(verbs ? verbs->Serve(*call) : Message::Result(EPROTO));
      continue;
    }
    Gid peer;
    if ((*call)["version"] != kAgentVersion || call->List("peer").size() != peer.size()) {
      suite.Send(Message::Result(EPROTONOSUPPORT));
      continue;
    }
    std::ranges::copy(call->List("peer"), peer.begin());
    verbs.emplace(port, peer);
    suite.Send(Message::Result(0));
  }
}

int Listen(const SocketAddress& address, bool once) {
  const Port port = Port::Find(address.gid());
  Socket listener(address, SOCK_STREAM);
  listener.SetOption(SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener.descriptor(), address.get(), address.size()) != 0 ||
      listen(listener.descriptor(), 1) != 0) {
    ThrowErrno("cannot listen on " + address.ToString());
  }
  std::printf("serving %s on %s\n", ibv_get_device_name(port.context->device),
              listener.LocalAddress().ToString().c_str());
  std::fflush(stdout);
  do {
    Socket suite(accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
    try {
      ServeSuite(std::move(suite), port);
    } catch (const TargetError& error) {
      if (once) throw;
      std::fprintf(stderr, "softrvt-agent: %s\n", error.what());
    }
  } while (!once);
  return 0;
}

int Main(std::vector<std::string> words) {
  if (std::erase(words, "--help") + std::erase(words, "-h")) return std::fputs(kUsage, stdout) < 0;
  const bool once = std::erase(words, "--once");
  if (words.size() != 1) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  try {
    return Listen(SocketAddress::Resolve(words[0]), once);
  } catch (const TargetError& error) {
    std::fprintf(stderr, "softrvt-agent: %s\n", error.what());
    return 1;
  }
}

}  // namespace
}  // namespace softrvt::conformance

int main(int argc, char** argv) { return softrvt::conformance::Main({argv + 1, argv + argc}); }
