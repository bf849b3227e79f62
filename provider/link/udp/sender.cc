#include "provider/link/udp/sender.h"

#include <netinet/udp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "provider/link/udp/shared_datagram.h"
#include "rvt/wire/icrc.h"

namespace softrvt::provider {
namespace {

constexpr size_t kMaxSegments = 64;  // UDP_MAX_SEGMENTS in the oldest kernels that have it
constexpr size_t kMaxRunBytes = 65535 - rvt::kMaxNetworkHeaderBytes;
constexpr int kFullSocketPatienceMs = 10;

bool WaitForRoom(int socket) {
  pollfd room = {.fd = socket, .events = POLLOUT};
  return poll(&room, 1, kFullSocketPatienceMs) > 0 && (room.revents & POLLOUT);
}

// As sendmmsg, which is the slower for one datagram.
int SendMessages(int socket, std::span<mmsghdr> headers) {
  if (headers.size() > 1) return sendmmsg(socket, headers.data(), headers.size(), MSG_DONTWAIT);
  return sendmsg(socket, &headers[0].msg_hdr, MSG_DONTWAIT) < 0 ? -1 : 1;
}

template <typename Value>
void AddControl(msghdr& header, uint8_t* buffer, int level, int type, Value value) {
  auto* control = reinterpret_cast<cmsghdr*>(buffer + header.msg_controllen);
  *control = {CMSG_LEN(sizeof value), level, type};
  std::memcpy(CMSG_DATA(control), &value, sizeof value);
  header.msg_control = buffer;
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

}  // namespace

size_t LengthOfRun(std::span<const rvt::OutgoingPacket> packets) {
  const rvt::OutgoingPacket& first = packets.front();
  const size_t size = first.bytes.size();
  const size_t limit = std::min(packets.size(), kMaxSegments);
  size_t length = 1;
  while (length < limit && packets[length].route == first.route) {
    const size_t next = packets[length].bytes.size();
    if (next > size || length * size + next > kMaxRunBytes) break;
    ++length;
    if (next < size) break;
  }
  return length;
}

bool UdpSender::Send(int socket, std::span<const rvt::OutgoingPacket> packets) {
  const rvt::Bytes datagram = OneDatagram(packets);
  if (datagram.empty()) return SendRuns(socket, packets);
  const SocketAddress to = SocketAddress::Of(packets.front().route.destination, options_.scope);
  if (syscall(SYS_sendto, socket, datagram.data(), datagram.size(), MSG_DONTWAIT, &to.any,
              to.size()) >= 0) {
    return true;
  }
  SendRuns(socket, packets);  // which knows what to do about each error
  return false;
}

rvt::Bytes UdpSender::OneDatagram(std::span<const rvt::OutgoingPacket> packets) const {
  if (packets.front().route.traffic_class != 0) return {};  // which takes a control message
  if (packets.size() == 1) return packets.front().bytes;
  const rvt::Bytes shared = options_.share_datagrams ? SharedDatagram(packets) : rvt::Bytes();
  return shared.size() <= options_.max_segment_bytes ? shared : rvt::Bytes();
}

bool UdpSender::SendRuns(int socket, std::span<const rvt::OutgoingPacket> packets) {
  bool clean = true;
  bool segment = options_.segmentation;
  bool retried = false;
  while (!packets.empty()) {
    const size_t count = Prepare(packets, segment);
    ToggleIpIds(count);
    const int sent = SendMessages(socket, std::span(headers_).first(count));
    ToggleIpIds(count);
    for (int i = 0; i < sent; ++i) packets = packets.subspan(messages_[i].packets.size());
    if (sent == static_cast<int>(count)) continue;

    clean = false;
    if (sent > 0) {
      retried = false;
    } else if (errno == EAGAIN) {
      if (!WaitForRoom(socket)) break;
    } else if (!retried) {
      retried = true;  // the error may be an ICMP report about an earlier packet
    } else if (messages_[0].packets.size() > 1) {
      // The path's MTU is lower than the link's, or (EIO) the device cannot segment at all.
      if (errno == EIO) options_.segmentation = false;
      segment = false;
    } else {
      packets = packets.subspan(1);
      retried = false;
    }
  }
  return clean;
}

size_t UdpSender::Prepare(std::span<const rvt::OutgoingPacket> packets, bool segment) {
  packets = packets.first(std::min(packets.size(), kMaxPackets));
  iovec* next_piece = pieces_.data();
  size_t count = 0;
  for (; count < kMaxMessages && !packets.empty(); ++count) {
    const size_t size = packets.front().bytes.size();
    Message& message = messages_[count];
    message.packets =
        packets.first(segment && size <= options_.max_segment_bytes ? LengthOfRun(packets) : 1);
    message.destination = SocketAddress::Of(packets.front().route.destination, options_.scope);
    packets = packets.subspan(message.packets.size());

    // Packets lie back to back unless a fault has come between them.
    iovec* first_piece = next_piece;
    const uint8_t* end = nullptr;
    for (const rvt::OutgoingPacket& packet : message.packets) {
      if (packet.bytes.data() != end) *next_piece++ = {packet.bytes.data(), 0};
      next_piece[-1].iov_len += packet.bytes.size();
      end = packet.bytes.data() + packet.bytes.size();
    }

    msghdr& header = headers_[count].msg_hdr;
    header = {&message.destination, message.destination.size(), first_piece,
              static_cast<size_t>(next_piece - first_piece)};
    if (message.packets.size() > 1) {
      AddControl(header, message.control, SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(size));
    }
    if (const rvt::Route& route = message.packets.front().route; route.traffic_class != 0) {
      const bool v4 = route.destination.ip.is_v4();
      AddControl(header, message.control, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_TOS : IPV6_TCLASS,
                 int{route.traffic_class});
    }
  }
  return count;
}

// The change is an XOR, so a second call restores the packets for another attempt.
void UdpSender::ToggleIpIds(size_t messages) {
  if (!options_.seal_ip_ids) return;
  for (const Message& message : std::span(messages_).first(messages)) {
    for (size_t id = 1; id < message.packets.size(); ++id) {
      rvt::MoveIcrcToIpId(static_cast<uint16_t>(id), message.packets[id].bytes);
    }
  }
}

}  // namespace softrvt::provider
