// What the shim's files share about signals. Shim, in hooks.h, describes the provider's part.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace softrvt::shim {

// Puts the shim in front of the handlers that the program has by now. Later ones follow.
void WrapSignalHandlers();
void DeferSignals();
void DeliverSignals();
void ForgetParentsSignals();  // in a forked child

extern std::atomic<uintptr_t> fault_signal_changes;

inline bool IsMemoryFault(int number) { return number == SIGSEGV || number == SIGBUS; }

inline bool HasMemoryFaults(const sigset_t& set) {
  return sigismember(&set, SIGSEGV) == 1 || sigismember(&set, SIGBUS) == 1;
}

}  // namespace softrvt::shim
