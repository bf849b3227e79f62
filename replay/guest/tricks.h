// The ways into the guest library. Each is set up once in a process, and has a file of its own.
#pragma once

#include <elf.h>
#include <ucontext.h>

#include <span>

namespace softrvt::replay {

void InstallDispatcher();             // dispatch.cc: system calls
void InstallCycleCounter();           // cycle_counter.cc: rdtsc
void InstallSpinProbe();              // spin.cc: loops that make no call
bool RedirectVdso(Elf64_Ehdr* vdso);  // vdso.cc: clocks that bypass the kernel

void RelaunchIfAsked(std::span<char*> arguments, char** environment);  // relaunch.cc
bool TakeStepFromDebugger(ucontext_t& context);  // spin.cc: whether this fault was one
extern std::span<const char> ignored_lockers;    // interpose.cc: see Api::IgnoreLocksOf

}  // namespace softrvt::replay
