#pragma once

#include "tid/flow.h"

namespace softrvt::tid {

// The requester of TID READs. Each segment is a request of its own, which the RC requester sends,
// times and repeats; this class maps it and places its data.
class ReadSink {
 public:
  explicit ReadSink(Peer& peer) : peer_(peer), requester_(peer.connection.requester), flow_(peer) {}

  bool Admit(const rvt::Request& request);
  void BuildRequest(rvt::PacketWriter& writer, const rvt::Request& request, bool again);
  rvt::Reception OnResponse(const Packet& packet);
  void OnNothingToSend() { flow_.waiter().Decline(); }
  void Stop() { flow_.Clear(); }

 private:
  void OnGap();

  Peer& peer_;
  rvt::Requester& requester_;
  Flow flow_;
  bool gap_seen_ = false;
};

}  // namespace softrvt::tid
