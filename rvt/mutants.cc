#include "rvt/mutant.h"

namespace softrvt::rvt {

const bool kMutantsLinked = true;

std::span<const MutantInfo> AllMutants() {
  using enum Mutant;
  static constexpr MutantInfo kAll[] = {
      {kEarlyMrRelease, "early-mr-release",
       "a TID WRITE drops its destination's reference with the last RESP", "hfi1 f6f3f53255"},
      {kSlotReuseLeak, "slot-reuse-leak",
       "only an ordinary READ's reference is dropped with its ack-queue entry",
       "hfi1 a8639a79e85c"},
      {kStaleTidNak, "stale-tid-nak", "a TID NAK for an acknowledged segment is believed",
       "hfi1 d58c1834bf0d"},
      {kStaleDataIsFatal, "stale-data-is-fatal", "TID data for a freed entry fails the QP",
       "hfi1 d9d1f5e7bb82"},
      {kReadRetryStorm, "read-retry-storm",
       "every TID READ response after a gap causes another retry", "hfi1 9ed5bd7d2224"},
      {kResyncOffsetLost, "resync-offset-lost",
       "a second RESYNC forgets the packets that came before the first", nullptr},
      {kResyncAcrossGenerations, "resync-across-generations",
       "a RESYNC's answer from another generation is applied to the oldest segment",
       "hfi1, December 2019"},
      {kTidSpendsRnrRetry, "tid-spends-rnr-retry", "a shortage of TID resources spends rnr_retry",
       "hfi1 ce8e8087cf3b"},
      {kMissingInterlock, "missing-interlock",
       "a WRITE with immediate does not wait for the TID WRITE before it", "hfi1 b25e8e85e75a"},
      {kRnrReferenceLeak, "rnr-reference-leak",
       "an RNR NAK for a WRITE with immediate leaks a reference", "hfi1 and qib, May 2017"},
      {kDuplicateResetsMessage, "duplicate-resets-message",
       "a duplicate READ ends the message in progress", "rxe b97db58557f4"},
      {kAckPassesRead, "ack-passes-read", "a later ACK completes a READ that lacks its data",
       "rxe 030e46e495af"},
      {kReadRetryKeepsAddress, "read-retry-keeps-address",
       "a resumed READ asks for its first bytes again", "rxe 030e46e495af"},
      {kTimerRunsDuringRnr, "timer-runs-during-rnr", "the ACK timer keeps running in an RNR wait",
       "rxe 445fd4f4fb76"},
      {kIcrcSkipsPad, "icrc-skips-pad", "the sender's ICRC is wrong when there is a pad",
       "rxe 2030abddec68"},
      {kRangeCheckWraps, "range-check-wraps", "an address plus a length may wrap around",
       "rxe CVE-2016-8636"},
      {kAtomicReexecuted, "atomic-reexecuted", "a duplicate atomic is executed again", nullptr},
      {kRestartSgeFromStart, "restart-sge-from-start",
       "a message resumed in the middle resends its first bytes", nullptr},
      {kPsnIgnoresWrap, "psn-ignores-wrap", "the responder compares PSNs as plain numbers",
       nullptr},
      {kFenceIgnored, "fence-ignored", "a fenced request does not wait", nullptr},
      {kRetriesNeverRunOut, "retries-never-run-out",
       "a TID NAK or a RESYNC's answer restores the retry count although no data arrived", nullptr},
  };
  return kAll;
}

}  // namespace softrvt::rvt
