#pragma once

#include "tid/peer.h"

namespace softrvt::tid {

// Finds out, in one exchange, whether the peer speaks TID RDMA (TID-01 to TID-11).
class Opfn {
 public:
  explicit Opfn(Peer& peer) : peer_(peer) {}

  bool enabled() const { return enabled_; }        // new WQEs may be converted
  bool knows_peer() const { return knows_peer_; }  // TID packets can be handled
  bool wanted() const { return wanted_; }
  bool in_flight() const { return in_flight_; }

  void OnBit();
  void OnReadyToSend();
  void OnStarted();
  void BuildRequest(rvt::PacketWriter& writer, rvt::Psn psn, bool again);
  // The peer has shown that it answered. False once its answers have been lost too often (TID-09).
  bool NoteLostAnswer();
  void OnAnswer(uint64_t word);
  std::optional<uint64_t> Answer(const rvt::Header& atomic);

 private:
  void Learn(uint64_t word);

  Peer& peer_;
  bool seen_bit_ = false;
  bool exchanged_ = false;
  bool wanted_ = false;
  bool in_flight_ = false;
  bool enabled_ = false;
  bool knows_peer_ = false;
  std::optional<uint32_t> repeats_;  // of the request, since an answer was first known to be lost
};

}  // namespace softrvt::tid
