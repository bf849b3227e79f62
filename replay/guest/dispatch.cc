// Syscall user dispatch turns each system call of the program's into a SIGSYS, which arrives here.
// Unlike a preloaded symbol it sees the calls inside glibc, and unlike ptrace it leaves room for
// gdb.
#include "replay/guest/call.h"
#include "replay/guest/tricks.h"

namespace softrvt::replay {
namespace {

constexpr int kFromUserDispatch = 2;  // SYS_USER_DISPATCH
constexpr int kSyscallInstructionBytes = 2;
constexpr uint64_t kFutilityOfATimeout = 8;

std::array<const Handler*, 512> handlers;

long Serve(Call& call) {
  const bool known = call.number >= 0 && call.number < std::ssize(handlers);
  if (const Handler* handler = known ? handlers[call.number] : nullptr) {
    call.name = handler->name;
    return handler->serve(call);
  }
  job->kernel_call.store(call.number, std::memory_order_relaxed);
  const long result = call.PassOn();
  job->kernel_call.store(-1, std::memory_order_relaxed);
  return result;
}

void OnSystemCall(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (info->si_code != kFromUserDispatch) return PassToProgram(signal, info, context);
  greg_t* const registers = context.uc_mcontext.gregs;
  Call call = {.number = registers[REG_RAX],
               .argument = {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
                            registers[REG_R10], registers[REG_R8], registers[REG_R9]},
               .context = &context};
  NoteActivity();
  const long result = Serve(call);
  if (result == kRestart) {
    registers[REG_RIP] -= kSyscallInstructionBytes;
  } else if (result != kContextIsSet) {
    registers[REG_RAX] = result;
  }
}

}  // namespace

void NoteTimeout(const Wait& wait) {
  // A plain sleep is less often a sign of waiting in vain.
  job->futility += wait.events ? 4 * kFutilityOfATimeout : kFutilityOfATimeout;
}

void NoteQuery(const Call& call) {
  constexpr uint32_t kFreeQueries = 20'000;
  Thread& self = Self();
  if (self.unseen || ++self.queries < kFreeQueries) return;
  BeginWait(call.name);
  Park(0, job->now + 20 * kMillisecond);  // about what they would really take
}

void InstallDispatcher() {
  for (const std::span<const Handler> family :
       {ClockCalls(), FileCalls(), ExecCalls(), FutexCalls(), MachineCalls(), PollCalls(),
        ProcessCalls(), SignalCalls(), SocketCalls(), TimerCalls(), TransferCalls()}) {
    for (const Handler& handler : family) handlers[handler.number] = &handler;
  }
  TakeSignal(SIGSYS, OnSystemCall);
}

}  // namespace softrvt::replay
