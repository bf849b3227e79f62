#include "provider/link/mismatch.h"

#include <atomic>

#include "provider/link/socket_address.h"
#include "provider/log.h"

namespace softrvt::provider {

void OnLinkMismatch(const rvt::IncomingPacket& datagram, const char* own_link, Link& udp,
                    PacketSink& sink) {
  const rvt::Route back = datagram.route.Reversed();
  if (!IsLoopback(back.destination.ip) && !IsLoopback(back.source.ip)) return;
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    Warn(
        "this process uses --link %s, and cannot reach its peer at %s, port %u. Give both ends the "
        "same --link; shm also needs the same user and release.",
        own_link, TextOf(back.destination.ip).c_str(), back.destination.port);
  }
  if (!StartsWith(datagram.bytes, kLinkAnswer)) {
    Notice answer = kLinkAnswer;
    const rvt::OutgoingPacket packet = {answer, back};
    udp.Send({&packet, 1});
  }
  sink.OnUnreachable(back, {});
}

}  // namespace softrvt::provider
