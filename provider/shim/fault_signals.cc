// Counts libc's calls that could disarm the provider's guard against memory faults, by blocking or
// ignoring SIGSEGV or SIGBUS. It changes none. signals.cc counts those that set a handler.
#include <csetjmp>
#include <csignal>

#include "provider/shim/interpose.h"
#include "provider/shim/signals.h"

namespace softrvt::shim {

std::atomic<uintptr_t> fault_signal_changes = 1;

namespace {

int CountIf(bool disarms, int result) {
  if (disarms) ++fault_signal_changes;
  return result;
}

int ChangeMask(int (*next)(int, const sigset_t*, sigset_t*), int how, const sigset_t* set,
               sigset_t* old) {
  const bool blocks = set && how != SIG_UNBLOCK && HasMemoryFaults(*set);
  return CountIf(blocks, next(how, set, old));
}

// A mask is its own thread's, so the count may come first.
void BeforeRestoring(const sigset_t& mask) {
  if (HasMemoryFaults(mask)) ++fault_signal_changes;
}

constexpr int kFaultsInBsdMask = 1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1);

}  // namespace
}  // namespace softrvt::shim

namespace shim = softrvt::shim;

INTERPOSE(int, sigprocmask, int how, const sigset_t* set, sigset_t* old) {
  return shim::ChangeMask(NEXT(sigprocmask), how, set, old);
}
INTERPOSE(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* old) {
  return shim::ChangeMask(NEXT(pthread_sigmask), how, set, old);
}
INTERPOSE(int, sighold, int number) {
  return shim::CountIf(shim::IsMemoryFault(number), NEXT(sighold)(number));
}
INTERPOSE(int, sigignore, int number) {
  return shim::CountIf(shim::IsMemoryFault(number), NEXT(sigignore)(number));
}
INTERPOSE(int, sigblock, int mask) {
  return shim::CountIf(mask & shim::kFaultsInBsdMask, NEXT(sigblock)(mask));
}
INTERPOSE(int, sigsetmask, int mask) {
  return shim::CountIf(mask & shim::kFaultsInBsdMask, NEXT(sigsetmask)(mask));
}

INTERPOSE(int, setcontext, const ucontext_t* context) {
  shim::BeforeRestoring(context->uc_sigmask);
  return NEXT(setcontext)(context);
}
INTERPOSE(int, swapcontext, ucontext_t* from, const ucontext_t* context) {
  shim::BeforeRestoring(context->uc_sigmask);
  return NEXT(swapcontext)(from, context);
}

#define INTERPOSE_LONGJMP(name)                                                \
  INTERPOSE(void, name, sigjmp_buf target, int value) {                        \
    if (target->__mask_was_saved) shim::BeforeRestoring(target->__saved_mask); \
    NEXT(name)(target, value);                                                 \
  }
INTERPOSE_LONGJMP(siglongjmp)
INTERPOSE_LONGJMP(__longjmp_chk)
