// Sending, masking and awaiting signals.
#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"
#include "replay/guest/calls/stop.h"

namespace softrvt::replay {
namespace {

constexpr uint64_t kUnblockable = SignalBit(SIGKILL) | SignalBit(SIGSTOP);

long SetAction(Call& call) {
  const SignalAction* const given = call.Pointer<SignalAction>(1);
  SignalAction action = given ? *given : SignalAction();
  if (SignalAction* kept = ProgramsAction(call.Int(0))) {
    if (SignalAction* old = call.Pointer<SignalAction>(2)) *old = *kept;
    if (given) *kept = action;
    return 0;
  }
  if (given && call.Int(0) == SIGCHLD)
    OwnProcess().ignores_child_stops = action.flags & SA_NOCLDSTOP;
  action.mask &= ~kReservedMask;
  if (given) call.argument[1] = AsRegister(&action);
  return call.PassOn();
}

long SetMask(Call& call) {
  uint64_t& real = MaskOf(*call.context);
  const uint64_t before = real | Self().blocked_reserved_signals;
  if (call.argument[3] != sizeof before) return -EINVAL;
  if (const uint64_t* set = call.Pointer<uint64_t>(1)) {
    const int how = call.Int(0);
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return -EINVAL;
    const uint64_t after = how == SIG_BLOCK     ? before | *set
                           : how == SIG_UNBLOCK ? before & ~*set
                                                : *set;
    real = after & ~kReservedMask & ~kUnblockable;
    Self().blocked_reserved_signals = after & kReservedMask;
  }
  if (uint64_t* old = call.Pointer<uint64_t>(2)) *old = before;
  return 0;
}

// The program's handler has ended. Its frame is on top of the stack, as the kernel expects.
long Return(Call& call) {
  greg_t* const registers = call.context->uc_mcontext.gregs;
  MaskOf(*reinterpret_cast<ucontext_t*>(registers[REG_RSP])) &= ~kReservedMask;
  registers[REG_RIP] = reinterpret_cast<greg_t>(softrvt_gate_sigreturn);
  return kContextIsSet;
}

// The return from our own handler would put the old stack back.
long SetAlternateStack(Call& call) {
  const long result = call.PassOn();
  if (result == 0 && call.argument[0]) Kernel(SYS_sigaltstack, nullptr, &call.context->uc_stack);
  return result;
}

long Pending(Call& call) {
  const long result = call.PassOn();
  if (result == 0) *call.Pointer<uint64_t>(0) &= MaskOf(*call.context);
  return result;
}

long Suspend(Call& call) {
  const uint64_t* const mask = call.number == SYS_pause ? nullptr : call.Pointer<uint64_t>(0);
  return Await(call, {.events = kSignals, .mask = mask}, [] { return kNotYet; });
}

long TimedWait(Call& call) {
  const timespec* const timeout = call.Pointer<timespec>(2);
  if (!call.argument[0]) return -EFAULT;
  if (timeout && !IsValid(*timeout)) return -EINVAL;
  const uint64_t wanted = *call.Pointer<uint64_t>(0) & ~SignalBit(kPokeSignal);
  const timespec at_once = {};
  const long result = Await(call, {.events = kSignals, .deadline = DeadlineOf(timeout)}, [&] {
    const long signal =
        Kernel(SYS_rt_sigtimedwait, &wanted, call.argument[1], &at_once, call.argument[3]);
    return signal == -EAGAIN ? kNotYet : signal;
  });
  if (result != kTimedOut) return result;
  if (ToNanos(*timeout) == 0) Idle(call.name);
  return -EAGAIN;
}

// SIGKILL and SIGSTOP cannot be blocked, so they would act while others run. The supervisor waits
// for the death, and a stop only keeps the token away.
long Send(Call& call, pid_t target, int signal_index) {
  const int signal = call.Int(signal_index);
  if (signal == SIGKILL || signal == SIGSTOP || signal == SIGCONT) {
    Call trial = call;
    trial.argument[signal_index] = 0;
    if (const long error = trial.PassOn()) return error;
    for (Process& process : job->processes.all()) {
      if (!process.used || !IsTarget(process, target)) continue;
      process.doomed |= signal == SIGKILL;
      SetStopped(process, signal == SIGSTOP);
    }
  }
  const long result = signal == SIGSTOP ? 0 : call.PassOn();
  if (result != 0 || signal == 0) return NoteQuery(call), result;
  if (signal == SIGKILL || signal == SIGSTOP) CallSupervisor();
  NoteUsefulCall();
  Stir(*job, kSignals);
  job->now += 100;
  return 0;
}

pid_t ProcessOfThread(pid_t tid) {
  for (const Thread& thread : job->threads.all()) {
    if (thread.used && thread.tid == tid) return job->processes[thread.process].pid;
  }
  return tid;
}

long SendByDescriptor(Call& call) {
  const pid_t target = ProcessOfDescriptor(call.Int(0));
  return target > 0 ? Send(call, target, 1) : call.PassOn();
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(rt_sigaction, SetAction),
    SOFTRVT_CALL(rt_sigprocmask, SetMask),
    SOFTRVT_CALL(rt_sigreturn, Return),
    SOFTRVT_CALL(sigaltstack, SetAlternateStack),
    SOFTRVT_CALL(rt_sigpending, Pending),
    SOFTRVT_CALL(rt_sigsuspend, Suspend),
    SOFTRVT_CALL(pause, Suspend),
    SOFTRVT_CALL(rt_sigtimedwait, TimedWait),
    SOFTRVT_CALL(kill, [](Call& call) { return Send(call, call.Int(0), 1); }),
    SOFTRVT_CALL(rt_sigqueueinfo, [](Call& call) { return Send(call, call.Int(0), 1); }),
    SOFTRVT_CALL(tgkill, [](Call& call) { return Send(call, call.Int(0), 2); }),
    SOFTRVT_CALL(rt_tgsigqueueinfo, [](Call& call) { return Send(call, call.Int(0), 2); }),
    SOFTRVT_CALL(tkill, [](Call& call) { return Send(call, ProcessOfThread(call.Int(0)), 1); }),
    SOFTRVT_CALL(pidfd_send_signal, SendByDescriptor),
};

}  // namespace

std::span<const Handler> SignalCalls() { return kCalls; }

}  // namespace softrvt::replay
