// The birth and death of threads and processes. A child waits for the token before its first
// instruction. A death takes the kernel a while, so the supervisor holds the token until it is
// over.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>

#include "replay/guest/call.h"
#include "replay/guest/calls/file.h"
#include "replay/guest/calls/stop.h"

namespace softrvt::replay {
namespace {

struct CloneRequest {
  long flags = 0;
  uintptr_t stack = 0;
  long parent_tid = 0, child_tid = 0, tls = 0;
};

void StartChild(void* thread) {
  AwaitTurn(*static_cast<Thread*>(thread));
  if (job->debuggable) Kernel(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  CatchSystemCalls(true);
}

size_t SizeOfVectorState(const _libc_fpstate& state) {
  // The kernel describes the rest of an XSAVE area in the last bytes of its legacy part.
  constexpr uint32_t kMagic = 0x46505853;
  const uint32_t* const description = &state.__glibc_reserved1[12];
  return description[0] == kMagic ? description[1] : sizeof state;
}

// A child with a stack of its own cannot return through our frames. It gets a copy of the signal
// frame, and resumes from that as if its clone had just returned.
ucontext_t* CopySignalFrame(const ucontext_t& context, const CloneRequest& request) {
  constexpr uintptr_t kAlignment = 64, kRedZone = 128;
  constexpr size_t kKernelsPart = offsetof(ucontext_t, uc_sigmask) + sizeof(uint64_t);
  const size_t vector_bytes = SizeOfVectorState(*context.uc_mcontext.fpregs);
  const uintptr_t vectors = (request.stack - kRedZone - vector_bytes) & -kAlignment;
  auto* frame = reinterpret_cast<ucontext_t*>((vectors - kKernelsPart) & -kAlignment);
  __builtin_memcpy(reinterpret_cast<void*>(vectors), context.uc_mcontext.fpregs, vector_bytes);
  __builtin_memcpy(frame, &context, kKernelsPart);
  frame->uc_mcontext.fpregs = reinterpret_cast<fpregset_t>(vectors);
  frame->uc_mcontext.gregs[REG_RSP] = static_cast<greg_t>(request.stack);
  frame->uc_mcontext.gregs[REG_RAX] = 0;
  if (request.flags & CLONE_VM) frame->uc_stack = {.ss_flags = SS_DISABLE};
  return frame;
}

long CloneInKernel(const Call& call, const CloneRequest& request, Thread& child) {
  // The kernel would block the parent, token and all.
  const long flags = request.flags & ~CLONE_VFORK;
  if (request.stack) {
    return softrvt_gate_clone(flags, CopySignalFrame(*call.context, request), request.parent_tid,
                              request.child_tid, request.tls, StartChild, &child);
  }
  // A child of vfork would overwrite our frames on the stack that it shares, so it gets a copy.
  const long result =
      Kernel(SYS_clone, flags & ~CLONE_VM, 0, request.parent_tid, request.child_tid, request.tls);
  if (result == 0) StartChild(&child);
  return result;
}

long Clone(const Call& call, const CloneRequest& request) {
  Thread& self = Self();
  const bool new_process = !(request.flags & CLONE_THREAD);
  Process* process = new_process ? AddProcess(*job, self.process) : &OwnProcess();
  const int index = process ? job->processes.IndexOf(*process) : kNobody;
  Thread* child = process ? AddThread(*job, index, self.entropy.Next()) : nullptr;
  if (child) child->blocked_reserved_signals = self.blocked_reserved_signals;
  if (!child) Raise(Notice::kTableFull, process ? "threads" : "processes");

  const long result = child ? CloneInKernel(call, request, *child) : -EAGAIN;
  if (result == 0) return 0;
  if (result < 0) {
    if (child) RemoveThread(*job, *child);
    if (process && new_process) RemoveProcess(*job, index);
    return result;
  }
  child->tid = static_cast<pid_t>(result);
  if (new_process) {
    process->pid = child->tid;
    if (request.stack && (request.flags & CLONE_VM))
      process->address_space = OwnProcess().address_space;
    if (request.flags & CLONE_VFORK) self.vfork_child = index;
    CallSupervisor();  // which must watch the child before it can die
  }
  NoteUsefulCall();
  BeginWait(call.name);
  do {
    Park(kSignals, self.vfork_child == kNobody ? job->now : kNever);
  } while (self.vfork_child != kNobody);
  return result;
}

long Exit(Call& call) {
  Thread& self = Self();
  const bool last = std::ranges::none_of(job->threads.all(), [&](const Thread& other) {
    return other.used && &other != &self && other.process == self.process;
  });
  if (call.number == SYS_exit_group || last) {
    OwnProcess().doomed = true;  // the supervisor takes the token when it sees the death
  } else {
    self.exiting = true;
    Hand(kNobody);
  }
  return call.PassOn();
}

// `look` makes the call, and returns kNotYet if no child has news.
template <typename Look>
long WaitForChild(Call& call, int options_index, int usage_index, Look look) {
  if (Self().tracer) return call.PassOn();
  const bool blocks = !(call.Int(options_index) & WNOHANG);
  call.argument[options_index] |= WNOHANG;
  const long result =
      blocks ? Await(call, {.events = kSignals, .restartable = true}, look) : look();
  if (result == kNotYet) return Idle(call.name), 0;
  if (result < 0) return result;
  if (rusage* usage = call.Pointer<rusage>(usage_index)) *usage = {};
  NoteUsefulCall();
  return result;
}

long Wait4(Call& call) {
  return WaitForChild(call, 2, 3, [&]() -> long {
    if (const long result = call.PassOn()) return result;
    const std::optional<siginfo_t> report = TakeStopReport(call.Int(0), call.Int(2));
    if (!report) return kNotYet;
    constexpr int kContinued = 0xffff;
    if (int* status = call.Pointer<int>(1)) {
      *status = report->si_code == CLD_STOPPED ? W_STOPCODE(SIGSTOP) : kContinued;
    }
    return report->si_pid;
  });
}

// Whom a call of waitid waits for, as kill(2) would name them.
pid_t AwaitedBy(const Call& call) {
  switch (call.Int(0)) {
    case P_ALL:
      return -1;
    case P_PID:
      return call.Int(1);
    case P_PGID:
      return -call.Int(1);
    default:
      return ProcessOfDescriptor(call.Int(1));
  }
}

long WaitId(Call& call) {
  siginfo_t own = {};
  if (!call.argument[2]) call.argument[2] = AsRegister(&own);
  siginfo_t* const news = call.Pointer<siginfo_t>(2);
  return WaitForChild(call, 3, 4, [&]() -> long {
    if (const long result = call.PassOn(); result != 0 || news->si_pid != 0) return result;
    const std::optional<siginfo_t> report = TakeStopReport(AwaitedBy(call), call.Int(3));
    if (!report) return kNotYet;
    *news = *report;
    return 0;
  });
}

long Control(Call& call) {
  if (call.Int(0) == PR_SET_TSC || call.Int(0) == PR_SET_SYSCALL_USER_DISPATCH) {
    Raise(Notice::kRefusedCall, "prctl to trap rdtsc or system calls");
    return -EINVAL;
  }
  if (call.Int(0) == PR_SET_PDEATHSIG) OwnProcess().dies_with_parent = call.Int(1) == SIGKILL;
  return call.PassOn();
}

// LeakSanitizer stops every thread of its process, from one that shares its memory, and does not
// need them meanwhile. A debugger would wait for a thread that waits for the token.
long Trace(Call& call) {
  const auto is_target = [&](const Thread& thread) {
    return thread.used && thread.tid == call.Int(1) &&
           job->processes[thread.process].address_space == OwnProcess().address_space;
  };
  if (!Self().tracer && std::ranges::none_of(job->threads.all(), is_target)) {
    Raise(Notice::kDebugger, call.name);
    return -EPERM;
  }
  Self().tracer = true;
  return call.PassOn();
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(clone,
                 [](Call& call) {
                   const auto [flags, stack, parent_tid, child_tid, tls, unused] = call.argument;
                   return Clone(call,
                                {flags, static_cast<uintptr_t>(stack), parent_tid, child_tid, tls});
                 }),
    SOFTRVT_CALL(fork, [](Call& call) { return Clone(call, {SIGCHLD}); }),
    SOFTRVT_CALL(vfork, [](Call& call) { return Clone(call, {CLONE_VFORK | SIGCHLD}); }),
    SOFTRVT_CALL(clone3, [](Call&) -> long { return -ENOSYS; }),  // libc falls back on clone
    SOFTRVT_CALL(exit, Exit),
    SOFTRVT_CALL(exit_group, Exit),
    SOFTRVT_CALL(wait4, Wait4),
    SOFTRVT_CALL(waitid, WaitId),
    SOFTRVT_CALL(prctl, Control),
    SOFTRVT_CALL(ptrace, Trace),
};

}  // namespace

std::span<const Handler> ProcessCalls() { return kCalls; }

}  // namespace softrvt::replay
