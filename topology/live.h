// What a host's processes keep in the folder "live" of its generated tree, for the tools that
// watch its devices. The shim reads it, so this needs nothing but libc. Only the same build does,
// so it is no stored format.
//
//   live/softrvtN   the device's Tallies, which every process maps
//   live/PID        a socket; whoever connects is passed a file of the process's Records
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softrvt::topology {

inline constexpr char kLiveFolder[] = "live";

enum class Tally : uint8_t {
  kNothing,  // stays 0
  kUnicastSent,
  kMulticastSent,
  kWordsSent,
  kSends,
  kUnicastReceived,
  kMulticastReceived,
  kWordsReceived,
  kSendsServed,
  kWritesServed,
  kReadsServed,
  kAtomicsServed,
  kDiscarded,
  kDamaged,
  kBadIcrcs,
  kBadPkeys,
  kDuplicates,
  kSequenceNaksSent,
  kSequenceNaksReceived,
  kImplicitNaks,
  kAccessNaksSent,
  kRnrNaksSent,
  kRnrNaksReceived,
  kDatagramsWithoutReceive,
  kAckTimeouts,
  kRetriesExhausted,
  kRnrRetriesExhausted,
  kSendsFailed,
  kSendsFlushed,
  kSendsDenied,
  kSendsInvalid,
  kReceivesFailed,
  kReceivesFlushed,
  kReceivesTooShort,
};
inline constexpr size_t kTallies = static_cast<size_t>(Tally::kReceivesTooShort) + 1;

enum class Listed : uint32_t { kPd, kCq, kQp, kCmId, kMr, kContext, kSrq };
inline constexpr size_t kListedKinds = static_cast<size_t>(Listed::kSrq) + 1;

struct Tallies {
  // Processes spread over the lanes, so that the two ends of a connection share no cache line.
  struct alignas(64) Lane {
    std::atomic<uint64_t> counts[kTallies];
  };
  static constexpr size_t kLanes = 31;

  uint64_t Sum(Tally tally) const {
    uint64_t sum = 0;
    for (const Lane& lane : lanes) sum += lane.counts[static_cast<size_t>(tally)];
    return sum;
  }

  Lane lanes[kLanes];
  std::atomic<uint32_t> last_number[kListedKinds];  // that a listed resource was given
};

// A file under ports/1, which shows the sum of two tallies.
struct CounterFile {
  const char* path;
  Tally first;
  Tally second = Tally::kNothing;
};

inline constexpr CounterFile kCounterFiles[] = {
    {"counters/multicast_rcv_packets", Tally::kMulticastReceived},
    {"counters/multicast_xmit_packets", Tally::kMulticastSent},
    {"counters/port_rcv_constraint_errors", Tally::kBadPkeys},
    {"counters/port_rcv_data", Tally::kWordsReceived},
    {"counters/port_rcv_errors", Tally::kDamaged, Tally::kBadIcrcs},
    {"counters/port_rcv_packets", Tally::kUnicastReceived, Tally::kMulticastReceived},
    {"counters/port_xmit_data", Tally::kWordsSent},
    {"counters/port_xmit_discards", Tally::kDiscarded},
    {"counters/port_xmit_packets", Tally::kUnicastSent, Tally::kMulticastSent},
    {"counters/unicast_rcv_packets", Tally::kUnicastReceived},
    {"counters/unicast_xmit_packets", Tally::kUnicastSent},

    // Soft-RoCE's names
    {"hw_counters/duplicate_request", Tally::kDuplicates},
    {"hw_counters/out_of_seq_request", Tally::kSequenceNaksSent},
    {"hw_counters/rcvd_pkts", Tally::kUnicastReceived, Tally::kMulticastReceived},
    {"hw_counters/rcvd_rnr_err", Tally::kRnrNaksReceived},
    {"hw_counters/rcvd_seq_err", Tally::kSequenceNaksReceived},
    {"hw_counters/rdma_recvs", Tally::kSendsServed},
    {"hw_counters/rdma_sends", Tally::kSends},
    {"hw_counters/retry_exceeded_err", Tally::kRetriesExhausted},
    {"hw_counters/retry_rnr_exceeded_err", Tally::kRnrRetriesExhausted},
    {"hw_counters/send_err", Tally::kDiscarded},
    {"hw_counters/send_rnr_err", Tally::kRnrNaksSent},
    {"hw_counters/sent_pkts", Tally::kUnicastSent, Tally::kMulticastSent},

    // mlx5's names
    {"hw_counters/implied_nak_seq_err", Tally::kImplicitNaks},
    {"hw_counters/local_ack_timeout_err", Tally::kAckTimeouts},
    {"hw_counters/out_of_buffer", Tally::kRnrNaksSent, Tally::kDatagramsWithoutReceive},
    {"hw_counters/out_of_sequence", Tally::kSequenceNaksSent},
    {"hw_counters/packet_seq_err", Tally::kSequenceNaksReceived},
    {"hw_counters/req_cqe_error", Tally::kSendsFailed},
    {"hw_counters/req_cqe_flush_error", Tally::kSendsFlushed},
    {"hw_counters/req_remote_access_errors", Tally::kSendsDenied},
    {"hw_counters/req_remote_invalid_request", Tally::kSendsInvalid},
    {"hw_counters/resp_cqe_error", Tally::kReceivesFailed},
    {"hw_counters/resp_cqe_flush_error", Tally::kReceivesFlushed},
    {"hw_counters/resp_local_length_error", Tally::kReceivesTooShort},
    {"hw_counters/resp_remote_access_errors", Tally::kAccessNaksSent},
    {"hw_counters/rnr_nak_retry_err", Tally::kRnrNaksReceived},
    {"hw_counters/rx_atomic_requests", Tally::kAtomicsServed},
    {"hw_counters/rx_icrc_encapsulated", Tally::kBadIcrcs},
    {"hw_counters/rx_read_requests", Tally::kReadsServed},
    {"hw_counters/rx_write_requests", Tally::kWritesServed},
};

// One resource. The netlink attributes that describe it follow.
struct Record {
  Listed kind;
  uint32_t device;
  uint32_t number;  // unique among its kind on the device
  uint32_t attribute_bytes;
};

}  // namespace softrvt::topology
