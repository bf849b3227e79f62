#pragma once

#include "rvt/types.h"

namespace softrvt::tid {

inline constexpr uint32_t kMaxFlows = 32;

// The defaults are hfi1's. The simulator shrinks them, so that small runs reach the rare paths.
struct Config {
  bool enabled = true;  // if not, the OPFN bit is never shown and a request is refused

  uint32_t page_bytes = 4096;  // a power of two, 256..4096; both ends must agree
  uint32_t min_transfer_bytes = 256 << 10;
  uint32_t segment_pages = 64;  // 1..2048; cut down to fit the sink budget and a flow
  uint32_t entry_pages = 16;    // what one TID entry maps; raised to whole packets
  uint32_t max_write = 4;       // segments mapped at once for a QP, 1..7
  uint32_t max_read = 6;        // 1..7

  uint32_t flows = kMaxFlows;    // 1..32
  uint32_t entries = 1024;       // 1..1024; a segment never needs more than there are
  uint32_t flow_packets = 2047;  // packets in one generation of a flow, 1..2047

  uint64_t link_bits_per_second = 100'000'000'000;  // for RNR delays (TID-48)
  // The resource timer for a peer whose timeout is 0 (TID-67).
  rvt::Duration unbounded_peer_limit = std::chrono::seconds(60);
};

}  // namespace softrvt::tid
