// Signals stay the kernel's. They are blocked in every thread that lacks the token, so each arrives
// at a point that the schedule fixes. Four are ours, and the program only believes that it has
// them.
#pragma once

#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstdint>

#include "replay/job/job.h"

namespace softrvt::replay {

constexpr uint64_t SignalBit(int signal) { return uint64_t{1} << (signal - 1); }

inline constexpr std::array kReservedSignals = {SIGSYS, SIGSEGV, SIGTRAP, kPokeSignal};
inline constexpr uint64_t kReservedMask =
    SignalBit(SIGSYS) | SignalBit(SIGSEGV) | SignalBit(SIGTRAP) | SignalBit(kPokeSignal);

// The mask that the thread gets back when our handler returns.
inline uint64_t& MaskOf(ucontext_t& context) { return context.uc_sigmask.__val[0]; }

void SetSignalMask(uint64_t mask);

// Installs our handler, which runs with every signal blocked.
void TakeSignal(int signal, void (*handler)(int, siginfo_t*, void*), uint64_t flags = 0);
// Does with a reserved signal what the program has asked for.
void PassToProgram(int signal, siginfo_t* info, ucontext_t& context);
// Null if the signal is not reserved.
SignalAction* ProgramsAction(int signal);

}  // namespace softrvt::replay
