# For gdb on a process under `softrvt run --virtual`, whose library works through these signals.
handle SIGSYS SIG64 SIGSEGV nostop noprint pass

define softrvt-catch
  # rdtsc faults with the code SI_KERNEL, at an opcode that starts with 0x0f. Stop for real faults only.
  catch signal SIGSEGV
  set $softrvt_faults = $bpnum
  condition $bpnum $_siginfo.si_code != 128 || ((long)$pc != (long)&softrvt_step_detour && *(unsigned short*)$pc != 0x310f && *(unsigned short*)$pc != 0x010f)

  # A thread that spins sets the trap flag to step itself. gdb could not pass those traps on without
  # its own, so it sends the thread to an instruction that faults.
  catch signal SIGTRAP
  set $softrvt_steps = $bpnum
  condition $bpnum ($eflags & 0x100) && $_siginfo.si_code == 2 && (*(long*)&softrvt_stepped_to = (long)$pc, $pc = (long)&softrvt_step_detour, 0)
end
softrvt-catch

# A bare `delete` takes those two as well.
define hookpost-delete
  pipe delete $softrvt_faults $softrvt_steps | cat >/dev/null
  pipe softrvt-catch | cat >/dev/null
end
