#pragma once

#include "tid/peer.h"

namespace softrvt::tid {

// The requester of TID WRITEs. The RC requester sends and repeats their REQs. This class takes over
// at each RESP: it sends the segment's data with a cursor, timer and retry count of its own.
class WriteSource {
 public:
  static constexpr uint32_t kMaxOutstanding = rvt::AckQueue::kExtensionEntries;  // TID-34

  explicit WriteSource(Peer& peer);

  uint32_t outstanding() const { return outstanding_; }
  bool resyncing() const { return resync_generation_.has_value(); }
  bool has_segments() const { return !segments_.empty(); }

  rvt::Wait Convert(rvt::Plan& plan);  // of the next WRITE, if the sink should have a flow for it
  void OnNothingToSend() { turn_waiter_.Decline(); }
  void BuildRequest(rvt::PacketWriter& writer, const rvt::Request& request, rvt::Psn psn,
                    bool again);
  bool BuildData(rvt::PacketWriter& writer);  // or the RESYNC
  void OnResponse(const Packet& packet);
  void OnAck(const Header& header);
  bool AcknowledgeBefore(rvt::Psn psn);
  void Stop();
  std::string DescribeWait() const;

 private:
  static constexpr size_t kMaxSegments = 7;  // TID-39

  struct Outgoing : Segment {
    rvt::SendQueue::Index wqe = 0;
    bool ends_write = false;
    uint32_t sent = 0;       // packets, under their present flow PSNs
    uint32_t ever_sent = 0;  // under any
    uint32_t received = 0;   // as far as the sink has said
  };
  using Index = rvt::Ring<Outgoing>::Index;

  // Packets of one segment that go together. The last asks for a TID ACK (TID-108).
  struct Burst {
    Index segment = 0;
    uint32_t end = 0;
    uint32_t cost = 0;
    rvt::Time sent;
  };

  bool OpenBurst();
  void ReleaseBursts();  // those that have been acknowledged
  bool BuildDataRun(rvt::PacketWriter& writer);
  void BuildResync(rvt::PacketWriter& writer);
  void OnPlainAck(const Header& header, rvt::Psn psn);
  void OnNak(const Header& header, rvt::Psn psn);
  void OnResyncAnswer(const Header& header, rvt::Psn psn);
  void Seek(uint32_t packet);           // in the oldest segment
  void NoteReceived(uint32_t packets);  // of the oldest segment
  void OnAnswer();
  void OnTimeout();
  void OnProbeDue();
  void RequestResync();

  Peer& peer_;
  rvt::Requester& requester_;
  const std::shared_ptr<rvt::Budget> turns_;
  rvt::Waiter turn_waiter_;
  rvt::Lease turn_;  // held while any WRITE is outstanding
  uint32_t outstanding_ = 0;
  rvt::Ring<Outgoing> segments_;  // advertised, and not yet acknowledged
  Index cursor_ = 0;
  uint32_t next_packet_ = 0;
  uint32_t burst_end_ = 0;  // in the cursor's segment
  rvt::Ring<Burst> bursts_;
  uint32_t bytes_in_flight_ = 0;
  rvt::CongestionWindow window_;
  std::optional<Generation> newest_generation_;

  std::optional<Generation> resync_generation_;  // while its answer is awaited
  bool resync_due_ = false;
  bool missed_response_ = false;
  bool progressed_ = false;  // the answer in hand tells of data that is news
  uint8_t retries_spent_ = 0;
  rvt::RetryTimer retry_timer_;
};

}  // namespace softrvt::tid
