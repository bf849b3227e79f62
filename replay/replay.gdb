# For gdb on a process under `softrvt run --virtual`, whose library works through these signals.
handle SIGSYS SIG64 nostop noprint pass
set confirm off
handle SIGTRAP nostop noprint pass
set confirm on

# rdtsc faults with the code SI_KERNEL, at an opcode that starts with 0x0f. Stop for real faults only.
handle SIGSEGV nostop noprint pass
catch signal SIGSEGV
condition $bpnum $_siginfo.si_code != 128 || (*(unsigned short*)$pc != 0x310f && *(unsigned short*)$pc != 0x010f)
