// Bugs that the simulator can plant in the engine, to prove that its invariants find them.
#pragma once

#include <cstdint>
#include <span>

namespace softrvt::rvt {

enum class Mutant : uint8_t {
  kNone,
  kEarlyMrRelease,
  kSlotReuseLeak,
  kStaleTidNak,
  kStaleDataIsFatal,
  kReadRetryStorm,
  kResyncOffsetLost,
  kResyncAcrossGenerations,
  kTidSpendsRnrRetry,
  kMissingInterlock,
  kRnrReferenceLeak,
  kDuplicateResetsMessage,
  kAckPassesRead,
  kReadRetryKeepsAddress,
  kTimerRunsDuringRnr,
  kIcrcSkipsPad,
  kRangeCheckWraps,
  kAtomicReexecuted,
  kRestartSgeFromStart,
  kPsnIgnoresWrap,
  kFenceIgnored,
  kRetriesNeverRunOut,
};

struct MutantInfo {
  Mutant mutant;
  const char* name;  // "early-mr-release"
  const char* bug;
  const char* history;  // where Linux had it, or null
};
std::span<const MutantInfo> AllMutants();

// Settled when a program is linked: with //rvt:mutants, or, like the provider, //rvt:no_mutants.
extern const bool kMutantsLinked;

}  // namespace softrvt::rvt
