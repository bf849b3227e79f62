#include "bench/udp_end.h"

#include <netinet/udp.h>
#include <sys/mman.h>

#include <atomic>

#include "rvt/wire/crc32.h"

namespace softrvt::bench {
namespace {

constexpr size_t kPingBytes = 64, kSendBytes = 80, kAckBytes = 20;
constexpr size_t kPayloadBytes = 4096, kBthBytes = 12, kPacketBytes = kPayloadBytes + 16;
constexpr size_t kRunPackets = 15, kMaxRuns = 4;
constexpr double kPatienceSeconds = 5;

// Shared with every child. It stands in for flow control.
struct Progress {
  alignas(64) std::atomic<size_t> received;
  alignas(64) std::atomic<bool> finished;
};
Progress& progress = *static_cast<Progress*>(
    mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

// As softrvt's copies are made. The compiler would expand one of a known size into `rep movs`.
void* (*volatile const library_copy)(void*, const void*, size_t) = std::memcpy;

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

void UdpEnd::SendRuns(size_t runs) {
  constexpr uint16_t kSegmentBytes = kPacketBytes;
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof kSegmentBytes)];
  iovec data[kMaxRuns];
  mmsghdr messages[kMaxRuns];
  for (size_t i = 0; i < kMaxRuns; ++i) {
    data[i] = {&datagram_[i * kRunPackets * kPacketBytes], kRunPackets * kPacketBytes};
    messages[i] = {{&peer_, sizeof peer_, &data[i], 1, control, sizeof control}};
  }
  cmsghdr* request = CMSG_FIRSTHDR(&messages[0].msg_hdr);
  *request = {CMSG_LEN(sizeof kSegmentBytes), SOL_UDP, UDP_SEGMENT};
  std::memcpy(CMSG_DATA(request), &kSegmentBytes, sizeof kSegmentBytes);
  if (sendmmsg(socket_, messages, runs, 0) != static_cast<int>(runs)) {
    Quit("sendmmsg", std::strerror(errno));
  }
}

// An engine has to learn the sender's address and the segment size.
size_t UdpEnd::TryReceive() {
  sockaddr_in source;
  iovec data = {datagram_.data(), datagram_.size()};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
  msghdr header = {&source, sizeof source, &data, 1, control, sizeof control};
  const ssize_t size = shape_ != Shape::kPlain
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
  const size_t bytes = shape_ != Shape::kPlain ? kAckBytes + kSendBytes : kPingBytes;
  const auto ping = [&] {
    sendto(socket_, datagram_.data(), bytes, 0, reinterpret_cast<sockaddr*>(&peer_), sizeof peer_);
  };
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
    for (size_t i = 0; shape_ != Shape::kPlain && i < packets; ++i) {
      const rvt::Bytes payload(&datagram_[i * kPacketBytes + kBthBytes], kPayloadBytes);
      if (shape_ == Shape::kRoce) rvt::Crc32(0, payload);
      library_copy(NextPage(), payload.data(), payload.size());
    }
    if (packets > 0) progress.received += packets;
  }
  while (TryReceive() > 0) continue;
}

double UdpEnd::Stream(bool sends, double seconds) {
  int room = 0;
  socklen_t size = sizeof room;
  Done(getsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &room, &size), "getsockopt");
  const size_t window = std::max(room / 4 / kPacketBytes, 2 * kRunPackets);
  const size_t runs = shape_ != Shape::kPlain ? std::min(kMaxRuns, window / 2 / kRunPackets) : 1;
  const size_t packets = runs * kRunPackets;
  if (sends) {
    progress.received = 0;
    progress.finished = false;
  }
  end_.Exchange();
  if (!sends) Drain();
  size_t sent = 0;
  for (const double end = Now() + seconds; sends && Now() < end;) {
    if (sent + packets - progress.received > window) continue;
    for (size_t i = 0; shape_ != Shape::kPlain && i < packets; ++i) {
      const rvt::MutableBytes payload(&datagram_[i * kPacketBytes + kBthBytes], kPayloadBytes);
      if (shape_ == Shape::kRoce) {
        rvt::CopyWithCrc32(0, NextPage(), payload);
      } else {
        library_copy(payload.data(), NextPage(), payload.size());
      }
    }
    SendRuns(runs);
    sent += packets;
  }
  const double gbit = static_cast<double>(progress.received) * kPayloadBytes * 8 / seconds / 1e9;
  progress.finished = true;
  end_.Exchange();
  return gbit;
}

}  // namespace softrvt::bench
