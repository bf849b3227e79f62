#include "replay/guest/signals.h"

#include "replay/guest/call.h"

namespace softrvt::replay {
namespace {

constexpr uintptr_t kDefault = 0, kIgnore = 1;
constexpr uint64_t kHasRestorer = 0x04000000;
constexpr uint64_t kIgnoredByDefault =
    SignalBit(SIGCHLD) | SignalBit(SIGURG) | SignalBit(SIGWINCH) | SignalBit(SIGCONT);

void Discard(int signal) {
  const uint64_t set = SignalBit(signal);
  const timespec at_once = {};
  Kernel(SYS_rt_sigtimedwait, &set, nullptr, &at_once, sizeof set);
}

}  // namespace

void SetSignalMask(uint64_t mask) {
  Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
}

void TakeSignal(int signal, void (*handler)(int, siginfo_t*, void*), uint64_t flags) {
  const SignalAction action = {.handler = reinterpret_cast<uintptr_t>(handler),
                               .flags = SA_SIGINFO | SA_RESTART | kHasRestorer | flags,
                               .restorer = reinterpret_cast<uintptr_t>(softrvt_gate_sigreturn),
                               .mask = ~uint64_t{0}};
  Kernel(SYS_rt_sigaction, signal, &action, ProgramsAction(signal), sizeof action.mask);
}

SignalAction* ProgramsAction(int signal) {
  for (size_t i = 0; i < kReservedSignals.size(); ++i) {
    if (kReservedSignals[i] == signal) return &OwnProcess().reserved_actions[i];
  }
  return nullptr;
}

void PassToProgram(int signal, siginfo_t* info, ucontext_t& context) {
  const SignalAction action = *ProgramsAction(signal);
  const bool fault = info->si_code > 0;
  if (action.handler == kIgnore && !fault) return;
  if (action.handler == kDefault || action.handler == kIgnore) {
    // The same signal again, so that a core file shows the program's state and the true cause.
    const SignalAction fatal;
    Kernel(SYS_rt_sigaction, signal, &fatal, nullptr, sizeof fatal.mask);
    Kernel(SYS_rt_tgsigqueueinfo, OwnProcess().pid, Self().tid, signal, info);
    return;
  }
  if (action.flags & SA_RESETHAND) ProgramsAction(signal)->handler = kDefault;
  SetSignalMask((MaskOf(context) | action.mask) & ~kReservedMask);
  reinterpret_cast<void (*)(int, siginfo_t*, void*)>(action.handler)(signal, info, &context);
  MaskOf(context) &= ~kReservedMask;
}

long Interruption(const Call& call, const Wait& wait) {
  const uint64_t mask = (wait.mask ? *wait.mask : MaskOf(*call.context)) & ~kReservedMask;
  uint64_t pending = 0;
  Kernel(SYS_rt_sigpending, &pending, sizeof pending);
  pending &= ~mask & ~SignalBit(kPokeSignal);
  for (; pending != 0; pending &= pending - 1) {
    const int signal = __builtin_ctzll(pending) + 1;
    SignalAction action;
    Kernel(SYS_rt_sigaction, signal, nullptr, &action, sizeof action.mask);
    if (action.handler == kIgnore ||
        (action.handler == kDefault && (SignalBit(signal) & kIgnoredByDefault))) {
      Discard(signal);  // the kernel kept it only because we had it blocked
      continue;
    }
    if (wait.mask) {
      // The handler must run under the call's mask, which ends with the call.
      SetSignalMask(mask);
      SetSignalMask(~uint64_t{0});
    }
    const bool restarts =
        action.handler == kDefault || (wait.restartable && (action.flags & SA_RESTART));
    return restarts ? kRestart : -EINTR;
  }
  return 0;
}

}  // namespace softrvt::replay
