// Loopback UDP with no transport on top, between the two processes of a pair.
#pragma once

#include <netinet/in.h>

#include "bench/verbs_end.h"

namespace softrvt::bench {

class UdpEnd {
 public:
  enum class Shape {
    kPlain,  // as udp_floor: a stream is one cached buffer that nobody reads
    // What any RC engine must add. An ACK rides with each ping. A stream's packets are copied from
    // a buffer and checksummed, then checked and placed in another. As in softrvt, several runs
    // share a system call.
    kRoce,
    kRoceWithoutIcrc,
  };

  UdpEnd(End& end, Shape shape);
  UdpEnd(const UdpEnd&) = delete;
  ~UdpEnd() { close(socket_); }

  double PingPong(bool serves);               // the median half round trip, in microseconds
  double Stream(bool sends, double seconds);  // Gbit/s, for the sender

 private:
  void SendRuns(size_t runs);
  size_t TryReceive();
  void AwaitPing();
  void Drain();
  uint8_t* NextPage();

  End& end_;
  const Shape shape_;
  int socket_;
  sockaddr_in peer_ = {.sin_family = AF_INET};
  std::vector<uint8_t> datagram_ = std::vector<uint8_t>(256 << 10);
  size_t pages_ = 0;
};

}  // namespace softrvt::bench
