// The only way from a guest to the kernel. A system call made anywhere else raises SIGSYS.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <type_traits>

extern "C" {
long softrvt_gate_call(long number, long, long, long, long, long, long);
// Like clone(2) with a new stack. The child calls `start(argument)`, and then returns from the
// signal frame at `stack`.
long softrvt_gate_clone(long flags, void* stack, long parent_tid, long child_tid, long tls,
                        void (*start)(void*), void* argument);
void softrvt_gate_sigreturn();
}

namespace softrvt::replay {

template <typename Value>
long AsRegister(Value value) {
  if constexpr (std::is_pointer_v<Value> || std::is_null_pointer_v<Value>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Returns the result or a negated errno, and leaves errno alone.
template <typename... Arguments>
long Kernel(long number, Arguments... arguments) {
  const long all[6] = {AsRegister(arguments)...};
  return softrvt_gate_call(number, all[0], all[1], all[2], all[3], all[4], all[5]);
}

// For the calling thread. A new thread, process or program starts with it off.
long CatchSystemCalls(bool on);

}  // namespace softrvt::replay
