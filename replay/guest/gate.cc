#include "replay/guest/gate.h"

#include <sys/prctl.h>

extern "C" const char softrvt_gate_start[], softrvt_gate_end[];

// Unwinders and debuggers know a signal frame by the exact bytes of the sigreturn, and gdb also
// wants glibc's name for them.
//
// The library has its own memcpy and memset, since a sanitizer would take libc's for the program's.
asm(R"(
  .macro function name
  .globl \name
  .hidden \name
  .type \name, @function
\name:
  .endm

  .pushsection .text
  function softrvt_gate_start
  function softrvt_gate_call
  .cfi_startproc
  mov %rdi, %rax
  mov %rsi, %rdi
  mov %rdx, %rsi
  mov %rcx, %rdx
  mov %r8, %r10
  mov %r9, %r8
  mov 8(%rsp), %r9
  syscall
  ret
  .cfi_endproc

  function softrvt_gate_clone
  mov 8(%rsp), %rax
  mov %r9, -8(%rsi)
  mov %rax, -16(%rsi)
  sub $16, %rsi
  mov %rcx, %r10
  mov $56, %eax
  syscall
  test %rax, %rax
  jz 1f
  ret
1:
  pop %rdi
  pop %rax
  call *%rax
  nop
  .type __restore_rt, @function
__restore_rt:
  .globl softrvt_gate_sigreturn
  .hidden softrvt_gate_sigreturn
softrvt_gate_sigreturn:
  movq $15, %rax
  syscall
  .size __restore_rt, . - __restore_rt
  ud2
  function softrvt_gate_end

  function memmove
  cmp %rsi, %rdi
  jbe 2f
  mov %rdi, %rax
  lea -1(%rdi,%rdx), %rdi
  lea -1(%rsi,%rdx), %rsi
  mov %rdx, %rcx
  std
  rep movsb
  cld
  ret
  function memcpy
2:
  mov %rdi, %rax
  mov %rdx, %rcx
  rep movsb
  ret

  function memset
  mov %rdi, %r8
  mov %esi, %eax
  mov %rdx, %rcx
  rep stosb
  mov %r8, %rax
  ret

  function strlen
  mov $-1, %rax
3:
  inc %rax
  cmpb $0, (%rdi,%rax)
  jne 3b
  ret

  function bcmp
  function memcmp
  xor %eax, %eax
  mov %rdx, %rcx
  repe cmpsb
  seta %al
  sbb $0, %eax
  ret
  .popsection
  .purgem function
)");

namespace softrvt::replay {

long CatchSystemCalls(bool on) {
  if (!on) return Kernel(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF);
  return Kernel(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, +softrvt_gate_start,
                AsRegister(+softrvt_gate_end) - AsRegister(+softrvt_gate_start));
}

}  // namespace softrvt::replay
