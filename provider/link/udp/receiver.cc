#include "provider/link/udp/receiver.h"

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "provider/link/udp/shared_datagram.h"

namespace softrvt::provider {
namespace {

// What one read should bring, so that it is still in the cache when the engine gets to it.
constexpr size_t kBytesPerRead = 128 << 10;

template <typename Value>
std::optional<Value> FindControl(msghdr& header, int level, int type) {
  for (cmsghdr* entry = CMSG_FIRSTHDR(&header); entry; entry = CMSG_NXTHDR(&header, entry)) {
    if (entry->cmsg_level != level || entry->cmsg_type != type) continue;
    Value value;
    std::memcpy(&value, CMSG_DATA(entry), sizeof value);
    return value;
  }
  return std::nullopt;
}

uint8_t TrafficClassOf(msghdr& header, const rvt::IpAddress& local) {
  return local.is_v4() ? FindControl<uint8_t>(header, SOL_IP, IP_TOS).value_or(0)
                       : FindControl<int>(header, SOL_IPV6, IPV6_TCLASS).value_or(0);
}

// As recvmmsg, which is the slower for one datagram.
int ReceiveInto(int socket, std::span<mmsghdr> headers) {
  if (headers.size() > 1) {
    return recvmmsg(socket, headers.data(), headers.size(), MSG_DONTWAIT, nullptr);
  }
  // glibc's wrapper is a cancellation point, which costs two atomic operations.
  const ssize_t size = syscall(SYS_recvmsg, socket, &headers[0].msg_hdr, MSG_DONTWAIT);
  headers[0].msg_len = size;
  return size < 0 ? -1 : 1;
}

}  // namespace

UdpReceiver::UdpReceiver(bool splits_shared)
    : splits_shared_(splits_shared), memory_(new uint8_t[kSlots * kSlotBytes]) {
  for (size_t slot = 0; slot < kSlots; ++slot) Reset(slot);
}

void UdpReceiver::Reset(size_t index) {
  Slot& slot = slots_[index];
  slot.buffer = {memory_.get() + index * kSlotBytes, kSlotBytes};
  headers_[index].msg_hdr = {&slot.source, sizeof slot.source, &slot.buffer, 1,
                             slot.control, sizeof slot.control};
}

void UdpReceiver::AddDatagram(rvt::Bytes datagram, const rvt::Route& route) {
  if (splits_shared_ && IsShared(datagram)) {
    packets_.emplace_back(datagram.first(kAckBytes), route);
    datagram = datagram.subspan(kAckBytes);
  }
  packets_.emplace_back(datagram, route);
}

std::span<const rvt::IncomingPacket> UdpReceiver::Read(int socket, const rvt::Endpoint& local) {
  packets_.clear();
  const int count = ReceiveInto(socket, std::span(headers_).first(slots_to_offer_));
  size_t longest = 1;
  for (int i = 0; i < count; ++i) {
    rvt::Bytes rest(static_cast<uint8_t*>(slots_[i].buffer.iov_base), headers_[i].msg_len);
    const rvt::Route route = {slots_[i].source.endpoint(), local,
                              TrafficClassOf(headers_[i].msg_hdr, local.ip)};
    const int joined = FindControl<int>(headers_[i].msg_hdr, SOL_UDP, UDP_GRO).value_or(0);
    const size_t segment = joined > 0 ? joined : rest.size();
    longest = std::max(longest, rest.size());
    do {
      const rvt::Bytes datagram = rest.first(std::min(segment, rest.size()));
      AddDatagram(datagram, route);
      rest = rest.subspan(datagram.size());
    } while (!rest.empty());
    Reset(i);
  }
  // After a silence one datagram is likely, and asking for a second would only delay it.
  slots_to_offer_ = count > 0 ? std::clamp<size_t>(kBytesPerRead / longest, 1, kSlots) : 1;
  return packets_;
}

std::optional<UdpReceiver::Unreachable> UdpReceiver::ReadUnreachable(int socket,
                                                                     const rvt::Endpoint& local) {
  for (;;) {
    SocketAddress destination = {};
    alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(sock_extended_err) + sizeof destination) +
                                     CMSG_SPACE(sizeof(int))];
    msghdr header = {&destination, sizeof destination, &slots_[0].buffer, 1,
                     control,      sizeof control};
    const ssize_t size = recvmsg(socket, &header, MSG_ERRQUEUE | MSG_DONTWAIT);
    if (size < 0) return std::nullopt;
    const auto report = local.ip.is_v4()
                            ? FindControl<sock_extended_err>(header, SOL_IP, IP_RECVERR)
                            : FindControl<sock_extended_err>(header, SOL_IPV6, IPV6_RECVERR);
    if (report && report->ee_errno == ECONNREFUSED) {
      return Unreachable{{local, destination.endpoint()}, rvt::Bytes(memory_.get(), size)};
    }
  }
}

}  // namespace softrvt::provider
