// The ways into the guest library. Each is set up once in a process, and has a file of its own.
#pragma once

#include <elf.h>

namespace softrvt::replay {

void InstallDispatcher();             // dispatch.cc: system calls
void InstallCycleCounter();           // cycle_counter.cc: rdtsc
void InstallSpinProbe();              // spin.cc: loops that make no call
bool RedirectVdso(Elf64_Ehdr* vdso);  // vdso.cc: clocks that bypass the kernel

}  // namespace softrvt::replay
