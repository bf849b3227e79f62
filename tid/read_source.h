#pragma once

#include "tid/peer.h"

namespace softrvt::tid {

// The responder of TID READs. Each REQ is one segment and one ack-queue entry.
class ReadSource {
 public:
  explicit ReadSource(Peer& peer) : peer_(peer), responder_(peer.connection.responder) {}

  void OnRequest(const Packet& packet);
  bool BuildResponse(rvt::PacketWriter& writer, rvt::AckQueue::Index index);

 private:
  void Accept(const Packet& packet);
  void OnDuplicate(const Packet& packet, rvt::Psn psn);
  bool BuildRun(rvt::PacketWriter& writer, rvt::AckEntry& entry, const Segment& segment);
  Segment& SegmentOf(rvt::AckQueue::Index index);

  Peer& peer_;
  rvt::Responder& responder_;
  std::vector<Segment> segments_;  // one for each slot of the ack queue, once a REQ has come
};

}  // namespace softrvt::tid
