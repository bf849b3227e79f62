// How the two ends learn that one uses --link shm and the other does not. A shared-memory port
// holds the UDP port of the same number, so they can tell each other there.
#pragma once

#include <algorithm>
#include <array>

#include "provider/link/link.h"

namespace softrvt::provider {

// A query is this, followed by the start of a packet that found no ring. Neither begins with an
// opcode that any packet has.
using Notice = std::array<uint8_t, 8>;
inline constexpr Notice kLinkQuery = {0xff, 's', 'r', 'v', 't', 's', 'h', '?'};
inline constexpr Notice kLinkAnswer = {0xff, 's', 'r', 'v', 't', 's', 'h', '!'};

inline bool StartsWith(rvt::Bytes datagram, const Notice& notice) {
  return datagram.size() >= notice.size() &&
         std::ranges::equal(datagram.first(notice.size()), notice);
}

inline bool IsLinkNotice(rvt::Bytes datagram) {
  return StartsWith(datagram, kLinkQuery) || StartsWith(datagram, kLinkAnswer);
}

// For a datagram from the other link. Warns once, answers through `udp`, and tells `sink` that the
// sender cannot be reached. Senders on other machines are ignored.
[[gnu::cold]] void OnLinkMismatch(const rvt::IncomingPacket& datagram, const char* own_link,
                                  Link& udp, PacketSink& sink);

}  // namespace softrvt::provider
