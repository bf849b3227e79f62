// Checks of our own reasoning. No packet or argument may be able to break one.
#pragma once

namespace softrvt::rvt {

// True in the simulator, tests and fuzzers. The shipped provider links //rvt:no_invariants, and so
// never aborts.
extern const bool kInvariantsChecked;

[[noreturn, gnu::cold]] void InvariantBroken(const char* condition, const char* file, int line);

}  // namespace softrvt::rvt

#define SOFTRVT_INVARIANT(condition)                                     \
  (::softrvt::rvt::kInvariantsChecked && !(condition)                    \
       ? ::softrvt::rvt::InvariantBroken(#condition, __FILE__, __LINE__) \
       : void())
