#include "provider/schedule/quiet_thread.h"

#include <pthread.h>

#include <csignal>

namespace softrvt::provider {

int StartQuietThread(void* (*run)(void*), void* argument) {
  // Faults are for this thread, since it touches the user's memory.
  sigset_t blocked;
  sigset_t callers;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &callers);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  if (error) return error;
  pthread_setname_np(thread, "softrvt");
  pthread_detach(thread);
  return 0;
}

}  // namespace softrvt::provider
