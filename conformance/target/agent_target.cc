#include "conformance/target/agent_target.h"

#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <poll.h>

#include <cstring>

#include "conformance/target/socket.h"

namespace softrvt::conformance {
namespace {

constexpr uint16_t kRocePort = 4791;
constexpr int kReceiveBufferBytes = 8 << 20;
constexpr timeval kAgentPatience{.tv_sec = 30};
constexpr int kPollMilliseconds = 2;

Socket Connect(const SocketAddress& agent) {
  Socket socket(agent, SOCK_STREAM);
  socket.SetOption(IPPROTO_TCP, TCP_NODELAY, 1);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket.descriptor(), SOL_SOCKET, option, &kAgentPatience, sizeof kAgentPatience);
  }
  if (connect(socket.descriptor(), agent.get(), agent.size()) != 0) {
    ThrowErrno("cannot reach softrvt-agent at " + agent.ToString());
  }
  return socket;
}

Socket OpenWire(const SocketAddress& local) {
  Socket socket(local, SOCK_DGRAM);
  if (local.family() == AF_INET) {
    socket.SetOption(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);  // DF, and ID 0 (RC-05)
  } else {
    socket.SetOption(IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);  // RoCE sends no UDP checksum
  }
  socket.SetOption(SOL_SOCKET, SO_TIMESTAMPNS, 1);
  socket.SetOption(IPPROTO_UDP, UDP_GRO, 1);  // a burst then takes half the buffer
  if (setsockopt(socket.descriptor(), SOL_SOCKET, SO_RCVBUFFORCE, &kReceiveBufferBytes,
                 sizeof(int)) != 0) {
    socket.SetOption(SOL_SOCKET, SO_RCVBUF, kReceiveBufferBytes);
  }
  if (bind(socket.descriptor(), local.get(), local.size()) == 0) return socket;
  ThrowErrno("the scripted peer needs UDP " + local.ToString() +
             ", so run it on a host or at an address that has no RoCE device");
}

class AgentTarget : public Target {
 public:
  explicit AgentTarget(const SocketAddress& agent)
      : control_(Connect(agent)),
        device_(agent.WithPort(kRocePort)),
        local_(control_.LocalAddress().WithPort(kRocePort)),
        wire_(OpenWire(local_)) {}

  bool exact() const override { return false; }

  void Begin(const std::map<std::string, uint64_t>&) override {
    Message call("begin", {{"version", kAgentVersion}});
    const Gid peer = local_.gid();
    call.Set("peer", {peer.begin(), peer.end()});
    if (const int error = Call(call)["errno"]) {
      throw TargetError(std::string("the agent cannot start a case: ") + std::strerror(error));
    }
    arrivals().clear();
  }

  Message Call(const Message& call) override {
    control_.Send(call);
    do {
      Drain();  // a post may start a burst that is larger than the socket's buffer
    } while (WaitForWire());
    const auto result = control_.Receive();
    if (!result) throw TargetError("the agent closed the connection; its output says why");
    return *result;
  }

  Envelope EnvelopeToDevice() const override { return {local_.gid(), device_.gid(), kRocePort}; }

  void Inject(const Envelope& envelope, const Buffer& bytes) override {
    if (envelope.source != local_.gid() || envelope.source_port != kRocePort || envelope.ip_id) {
      throw Unsupported("a UDP socket cannot choose its IP header");
    }
    if (sendto(wire_.descriptor(), bytes.data(), bytes.size(), 0, device_.get(), device_.size()) >=
        0)
      return;
    if (errno == EMSGSIZE) throw Unsupported("the link's MTU is too small");
    ThrowErrno("cannot send to " + device_.ToString());
  }

  void Hold(bool) override { throw Unsupported("verbs cannot gather packets into one batch"); }

  // The clock of the kernel's receive timestamps.
  Nanoseconds Now() const override { return std::chrono::system_clock::now().time_since_epoch(); }

  void Advance(Nanoseconds deadline) override {
    pollfd readable{wire_.descriptor(), POLLIN};
    poll(&readable, 1, Now() < deadline ? kPollMilliseconds : 0);
    Drain();
  }

 private:
  // False once the agent has answered, or has been silent for a second.
  bool WaitForWire() {
    pollfd readable[] = {{control_.descriptor(), POLLIN}, {wire_.descriptor(), POLLIN}};
    return poll(readable, 2, 1000) > 0 && readable[0].revents == 0;
  }

  void Drain() {
    constexpr size_t kMaxUnexaminedPackets = 1 << 14;
    while (ReceiveOne()) {
      if (arrivals().size() > kMaxUnexaminedPackets) arrivals().resize(kMaxUnexaminedPackets);
    }
  }

  bool ReceiveOne() {
    SocketAddress source;
    alignas(cmsghdr) char control[128];
    iovec data{datagram_.data(), datagram_.size()};
    msghdr header{source.get(), source.size(), &data, 1, control, sizeof control};
    const ssize_t size = recvmsg(wire_.descriptor(), &header, MSG_DONTWAIT);
    if (size < 0) return false;
    if (source.gid() != device_.gid()) return true;

    Nanoseconds time = Now();
    int packet_size = static_cast<int>(size);
    for (cmsghdr* each = CMSG_FIRSTHDR(&header); each; each = CMSG_NXTHDR(&header, each)) {
      if (each->cmsg_level == IPPROTO_UDP) {
        std::memcpy(&packet_size, CMSG_DATA(each), sizeof packet_size);
      } else if (each->cmsg_type == SCM_TIMESTAMPNS) {
        timespec stamp;
        std::memcpy(&stamp, CMSG_DATA(each), sizeof stamp);
        time = std::chrono::seconds(stamp.tv_sec) + Nanoseconds(stamp.tv_nsec);
      }
    }
    for (ssize_t at = 0; at < size; at += packet_size) {
      arrivals().push_back({Buffer(&datagram_[at], &datagram_[std::min(size, at + packet_size)]),
                            {source.gid(), local_.gid(), source.port()},
                            time});
    }
    return true;
  }

  Socket control_;
  SocketAddress device_;
  SocketAddress local_;
  Socket wire_;
  Buffer datagram_ = Buffer(1 << 16);
};

}  // namespace

std::unique_ptr<Target> ConnectToAgent(const std::string& host_and_port) {
  return std::make_unique<AgentTarget>(SocketAddress::Resolve(host_and_port));
}

}  // namespace softrvt::conformance
