// Counts the calls that could disarm the provider's guard against memory faults. It changes none.
#include <csignal>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"

namespace softrvt::shim {

std::atomic<uintptr_t> fault_signal_changes = 1;

namespace {

template <typename Result>
Result AfterHandler(Result result, int signal) {
  if (signal == SIGSEGV || signal == SIGBUS) ++fault_signal_changes;
  return result;
}

bool BlocksFaults(int how, const sigset_t* set) {
  return set && how != SIG_UNBLOCK && (sigismember(set, SIGSEGV) || sigismember(set, SIGBUS));
}

int ChangeMask(int (*next)(int, const sigset_t*, sigset_t*), int how, const sigset_t* set,
               sigset_t* old) {
  const bool blocks = BlocksFaults(how, set);
  const int result = next(how, set, old);
  if (blocks) ++fault_signal_changes;
  return result;
}

}  // namespace
}  // namespace softrvt::shim

namespace shim = softrvt::shim;

INTERPOSE(int, sigaction, int signal, const struct sigaction* action, struct sigaction* old) {
  return shim::AfterHandler(NEXT(sigaction)(signal, action, old), action ? signal : 0);
}
INTERPOSE(sighandler_t, signal, int number, sighandler_t handler) {
  return shim::AfterHandler(NEXT(signal)(number, handler), number);
}
INTERPOSE(int, sigprocmask, int how, const sigset_t* set, sigset_t* old) {
  return shim::ChangeMask(NEXT(sigprocmask), how, set, old);
}
INTERPOSE(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* old) {
  return shim::ChangeMask(NEXT(pthread_sigmask), how, set, old);
}
