// Just enough of x86-64's encoding to tell which memory an instruction touches.
#pragma once

#include <sys/ucontext.h>

#include <cstdint>

namespace softrvt::replay {

struct Operand {
  enum class Kind : uint8_t {
    kNone,      // no memory, or only the top of the stack
    kAbsolute,  // at `address`
    kRelative,  // at `address` past the start of the next instruction
    kUnknown,   // the instruction is not understood, or must not be single-stepped
  };

  Kind kind = Kind::kNone;
  uintptr_t address = 0;
};

// For the instruction at REG_RIP. `thread_pointer` is the base of the FS segment.
Operand DecodeOperand(const gregset_t& registers, uintptr_t thread_pointer);

}  // namespace softrvt::replay
