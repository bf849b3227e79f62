// With PR_SET_TSC, rdtsc and rdtscp fault. The counter that they get here runs at 1 GHz.
#include <sys/prctl.h>

#include "replay/guest/call.h"
#include "replay/guest/tricks.h"

namespace softrvt::replay {
namespace {

void OnFault(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if (TakeStepFromDebugger(context)) return;
  greg_t* const registers = context.uc_mcontext.gregs;
  const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  const bool two_byte_opcode = info->si_code == SI_KERNEL && code[0] == 0x0f;
  const bool rdtsc = two_byte_opcode && code[1] == 0x31;
  const bool rdtscp = two_byte_opcode && code[1] == 0x01 && code[2] == 0xf9;
  if (!rdtsc && !rdtscp) return PassToProgram(signal, info, context);

  const Nanos cycles = kUptimeAtStart + ReadClock();
  registers[REG_RAX] = cycles & UINT32_MAX;
  registers[REG_RDX] = cycles >> 32;
  if (rdtscp) registers[REG_RCX] = 0;  // the processor
  registers[REG_RIP] += rdtscp ? 3 : 2;
}

}  // namespace

void InstallCycleCounter() {
  TakeSignal(SIGSEGV, OnFault, SA_ONSTACK);  // the program may catch the overflow of its stack
  if (Kernel(SYS_prctl, PR_SET_TSC, PR_TSC_SIGSEGV) != 0) Raise(Notice::kRealClock, "rdtsc");
}

}  // namespace softrvt::replay
