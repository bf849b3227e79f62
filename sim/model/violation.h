#pragma once

#include <string>

#include "rvt/types.h"

namespace softrvt::sim {

enum class Invariant : uint8_t {
  kExactBytes,    // memory and completions hold what was sent
  kExactlyOnce,   // each request takes effect once, and in its turn
  kOrder,         // each completes once, in its turn, and is polled so
  kMemory,        // every access is within bounds, under a live MR reference
  kNoLeak,        // no reference, TID entry, flow or budget outlasts its work
  kNoFalseError,  // every refusal and failure has a cause outside the engine
  kLiveness,
  kNotification,  // CQs and SRQs raise the events that they are armed for, and no others
};

const char* Name(Invariant invariant);  // "exact-bytes"

struct Violation {
  Invariant invariant;
  rvt::Time time;
  std::string text;
};

}  // namespace softrvt::sim
