#include "bench/udp_end.h"

#include <netinet/udp.h>
#include <sys/mman.h>

#include <atomic>

#include "rvt/wire/crc32.h"

namespace softrvt::bench {
namespace {

constexpr size_t kPingBytes = 64, kSendBytes = 80, kAckBytes = 20;
constexpr size_t kPayloadBytes = 4096, kBthBytes = 12, kPacketBytes = kPayloadBytes + 16;
constexpr size_t kRunPackets = 15;
constexpr double kPatienceSeconds = 5;

// Shared with every child. It stands in for flow control.
struct Progress {
  alignas(64) std::atomic<int64_t> received;
  alignas(64) std::atomic<bool> finished;
};
Progress& progress = *static_cast<Progress*>(
    mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

void SetOption(int socket, int level, int name, int value) {
  Done(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

}  // namespace

UdpEnd::UdpEnd(End& end, Shape shape)
    : end_(end), shape_(shape), socket_(socket(AF_INET, SOCK_DGRAM, 0)) {
  peer_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* address = reinterpret_cast<sockaddr*>(&peer_);
  socklen_t size = sizeof peer_;
  Done(bind(socket_, address, size), "bind");
  Done(getsockname(socket_, address, &size), "getsockname");
  SetOption(socket_, SOL_SOCKET, SO_RCVBUF, 4 << 20);
  SetOption(socket_, SOL_UDP, UDP_GRO, 1);
  peer_.sin_port = end.Exchange(peer_.sin_port);
}

void UdpEnd::Send(size_t bytes, uint16_t segment_bytes) {
  if (segment_bytes == 0) {
    sendto(socket_, datagram_.data(), bytes, 0, reinterpret_cast<sockaddr*>(&peer_), sizeof peer_);
    return;
  }
  iovec data = {datagram_.data(), bytes};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof segment_bytes)];
  const msghdr header = {&peer_, sizeof peer_, &data, 1, control, sizeof control};
  *CMSG_FIRSTHDR(&header) = {CMSG_LEN(sizeof segment_bytes), SOL_UDP, UDP_SEGMENT};
  std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), &segment_bytes, sizeof segment_bytes);
  if (sendmsg(socket_, &header, 0) < 0) Quit("sendmsg", std::strerror(errno));
}

// An engine has to learn the sender's address and the segment size.
size_t UdpEnd::TryReceive() {
  sockaddr_in source;
  iovec data = {datagram_.data(), datagram_.size()};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
  msghdr header = {&source, sizeof source, &data, 1, control, sizeof control};
  const ssize_t size = shape_ == Shape::kRoce
                           ? recvmsg(socket_, &header, MSG_DONTWAIT)
                           : recv(socket_, data.iov_base, data.iov_len, MSG_DONTWAIT);
  return std::max<ssize_t>(size, 0);
}

void UdpEnd::AwaitPing() {
  for (const double start = Now(); TryReceive() == 0;) {
    if (Now() - start > kPatienceSeconds) Quit("raw UDP", "no reply");
  }
}

double UdpEnd::PingPong(bool serves) {
  const auto ping = [&] { Send(shape_ == Shape::kRoce ? kAckBytes + kSendBytes : kPingBytes, 0); };
  std::vector<double> trips(kPings);
  end_.Exchange();
  for (double& trip : trips) {
    const double start = Now();
    if (serves) ping();
    AwaitPing();
    if (!serves) ping();
    trip = Now() - start;
  }
  return Median(trips) / 2 * 1e6;
}

uint8_t* UdpEnd::NextPage() { return buffer + pages_++ * kPayloadBytes % sizeof buffer; }

void UdpEnd::Drain() {
  for (const double start = Now(); !progress.finished && Now() - start < kPatienceSeconds;) {
    const size_t packets = TryReceive() / kPacketBytes;
    for (size_t i = 0; shape_ == Shape::kRoce && i < packets; ++i) {
      const rvt::Bytes payload(&datagram_[i * kPacketBytes + kBthBytes], kPayloadBytes);
      rvt::Crc32(0, payload);
      std::memcpy(NextPage(), payload.data(), payload.size());
    }
    if (packets > 0) progress.received += static_cast<int64_t>(packets);
  }
  while (TryReceive() > 0) continue;
}

double UdpEnd::Stream(bool sends, double seconds) {
  int room = 0;
  socklen_t size = sizeof room;
  Done(getsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &room, &size), "getsockopt");
  const auto window = static_cast<int64_t>(std::max(room / 4 / kPacketBytes, 2 * kRunPackets));
  if (sends) {
    progress.received = 0;
    progress.finished = false;
  }
  end_.Exchange();
  if (!sends) Drain();
  int64_t sent = 0;
  for (const double end = Now() + seconds; sends && Now() < end;) {
    if (sent + int64_t{kRunPackets} - progress.received > window) continue;
    for (size_t i = 0; shape_ == Shape::kRoce && i < kRunPackets; ++i) {
      rvt::CopyWithCrc32(0, NextPage(), {&datagram_[i * kPacketBytes + kBthBytes], kPayloadBytes});
    }
    Send(kRunPackets * kPacketBytes, kPacketBytes);
    sent += kRunPackets;
  }
  const double gbit = static_cast<double>(progress.received) * kPayloadBytes * 8 / seconds / 1e9;
  progress.finished = true;
  end_.Exchange();
  return gbit;
}

}  // namespace softrvt::bench
