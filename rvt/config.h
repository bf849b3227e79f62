#pragma once

#include "rvt/mutant.h"
#include "rvt/types.h"

namespace softrvt::rvt {

// In both budgets a packet counts as its payload and this much more, for a socket's bookkeeping.
inline constexpr uint32_t kPacketOverheadBytes = 512;

// How a requester finds a loss that draws no NAK.
enum class Recovery : uint8_t {
  kClassic,   // by its ACK timeout, as hfi1 does
  kAdaptive,  // by probing after about two round trips (RC-101)
};

struct Config {
  // The most unacknowledged request bytes for one destination. The window shrinks on loss.
  uint32_t send_window_bytes = 1 << 20;
  // The most bytes that this engine has asked for at once, as READ responses and TID data.
  uint32_t sink_budget_bytes = 2 << 20;
  // When QPs have waited this long on a budget that does not move, its bytes are taken as lost.
  Duration budget_patience = std::chrono::milliseconds(100);

  // A floor under every ACK timeout but 0 (RC-34), for a peer that may be descheduled.
  Duration min_ack_timeout{0};
  Recovery recovery = Recovery::kClassic;
  Duration min_probe_timeout = std::chrono::microseconds(10);
  // Timeouts spend no retries and TID-66 is off, for a peer that is stopped in a debugger.
  bool never_give_up = false;

  // Holds back the completion of each SEND or WRITE, so that a reply can overtake it.
  Duration send_completion_delay{0};
  Duration first_completions_delay{0};  // for the first few, if it is longer

  // Standard RoCEv2: a peer's source port means nothing, and its IPv4 ID is solved for (RC-06).
  bool standard_roce = false;

  Mutant mutant = Mutant::kNone;
};

}  // namespace softrvt::rvt
