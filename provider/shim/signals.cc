// libc's calls that set a signal's handler. On an adapter a poll holds no lock that exit, fork or
// another verb needs, and here it does. So once the provider is loaded, each handler is called
// through OnSignal, which keeps a signal back while its thread is inside the provider.
#include "provider/shim/signals.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "provider/shim/interpose.h"
#include "provider/shim/table.h"

namespace softrvt::shim {
namespace {

int NextSigaction(int number, const struct sigaction* action, struct sigaction* old);

// What the program asked for, while the kernel has OnSignal.
struct Handler {
  sighandler_t function;
  int flags;
  bool blocks_faults;
};
class SharedHandler {
 public:
  Handler Load() const { return {function_, flags_, blocks_faults_}; }
  void Store(const struct sigaction& action) {
    flags_ = action.sa_flags;
    blocks_faults_ = HasMemoryFaults(action.sa_mask);
    function_ = action.sa_handler;
  }

 private:
  std::atomic<sighandler_t> function_;
  std::atomic<int> flags_;
  std::atomic<bool> blocks_faults_;
};
SharedHandler handlers[NSIG];

// Linux uses no more of a siginfo_t than this.
struct Arrival {
  int number;
  char rest[44];
};

struct Thread {
  static constexpr int kRoom = 48;

  std::span<Arrival> waiting() { return {arrivals, static_cast<size_t>(std::min(+count, kRoom))}; }

  volatile int depth;
  std::atomic<int> count;         // one handler may interrupt another
  std::atomic<uint64_t> blocked;  // for want of room; bit 0 is signal 1
  Arrival arrivals[kRoom];
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Thread thread = {};

// The kernel then delivers it as the program wanted: with its mask, on its stack, and in order.
void SendAgain(const Arrival& arrival) {
  siginfo_t info = {};
  std::memcpy(&info, &arrival, sizeof arrival);
  syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), arrival.number, &info);
}

void OnSignal(int number, siginfo_t* info, void* context);

void Keep(const Arrival& arrival, sigset_t& mask_afterwards) {
  const int number = arrival.number;
  struct sigaction action = {};
  if ((handlers[number].Load().flags & SA_RESETHAND) &&
      NextSigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
    action.sa_sigaction = OnSignal;  // its one run is still to come
    NextSigaction(number, &action, nullptr);
  }
  const bool queues = number >= SIGRTMIN;
  if (!queues && std::ranges::count(thread.waiting(), number, &Arrival::number) > 0) return;
  const int slot = thread.count++;
  if (slot < Thread::kRoom) thread.arrivals[slot] = arrival;
  if (slot < Thread::kRoom / 2) return;
  sigaddset(&mask_afterwards, number);  // in a storm, the kernel keeps the rest
  thread.blocked |= uint64_t{1} << (number - 1);
}

void OnSignal(int number, siginfo_t* info, void* context) {
  // A library that calls the handler it replaced may pass nothing but the number.
  if (thread.depth > 0 && info && context) {
    const int saved_errno = errno;
    Arrival arrival;
    std::memcpy(&arrival, info, sizeof arrival);
    Keep(arrival, static_cast<ucontext_t*>(context)->uc_sigmask);
    errno = saved_errno;
    return;
  }
  const Handler handler = handlers[number].Load();
  if (handler.blocks_faults) ++fault_signal_changes;
  // A plain handler ignores the other two arguments.
  reinterpret_cast<decltype(&OnSignal)>(reinterpret_cast<void*>(handler.function))(number, info,
                                                                                   context);
}

// All are sent before any is handled, since a handler need not return.
[[gnu::cold, gnu::noinline]] void SendWaiting() {
  const int saved_errno = errno;
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &mask);
  for (const Arrival& arrival : thread.waiting()) SendAgain(arrival);
  for (Arrival& arrival : thread.waiting()) arrival.number = 0;
  thread.count = 0;
  const uint64_t blocked = thread.blocked.exchange(0);
  for (int number = 1; number < NSIG; ++number) {
    if (blocked >> (number - 1) & 1) sigdelset(&mask, number);
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  errno = saved_errno;
}

bool IsOurs(sighandler_t function) {
  return reinterpret_cast<void*>(function) == reinterpret_cast<void*>(OnSignal);
}

// A thread raises these itself, and cannot go on until they are handled.
bool IsSynchronous(int number) {
  return IsMemoryFault(number) || number == SIGILL || number == SIGFPE || number == SIGTRAP ||
         number == SIGSYS || number == SIGABRT;
}

bool CanWait(int number) { return number > 0 && number < NSIG && !IsSynchronous(number); }

bool NeedsWrapping(sighandler_t function) {
  return function != SIG_DFL && function != SIG_IGN && !IsOurs(function) && IsOwner();
}

int InstallWrapped(int number, struct sigaction action, struct sigaction* old) {
  handlers[number].Store(action);
  action.sa_sigaction = OnSignal;
  action.sa_flags |= SA_SIGINFO;
  return NextSigaction(number, &action, old);
}

int SetAction(int number, const struct sigaction* action, struct sigaction* old) {
  if (!CanWait(number)) {
    const int result = NextSigaction(number, action, old);
    if (action && IsMemoryFault(number)) ++fault_signal_changes;
    return result;
  }
  const Handler before = handlers[number].Load();
  const int result = action && NeedsWrapping(action->sa_handler)
                         ? InstallWrapped(number, *action, old)
                         : NextSigaction(number, action, old);
  if (result == 0 && old && IsOurs(old->sa_handler)) {
    old->sa_handler = before.function;
    if (!(before.flags & SA_SIGINFO)) old->sa_flags &= ~SA_SIGINFO;
  }
  return result;
}

// Each relative of signal() picks flags of its own, so it goes first and its choice is read back.
sighandler_t SetHandler(sighandler_t (*next)(int, sighandler_t), int number,
                        sighandler_t function) {
  if (!CanWait(number)) {
    const sighandler_t old = next(number, function);
    if (IsMemoryFault(number)) ++fault_signal_changes;
    return old;
  }
  const Handler before = handlers[number].Load();
  const sighandler_t old = next(number, function);
  struct sigaction action = {};
  if (old != SIG_ERR && NeedsWrapping(function) && NextSigaction(number, nullptr, &action) == 0 &&
      action.sa_handler == function) {
    InstallWrapped(number, action, nullptr);
  }
  return IsOurs(old) ? before.function : old;
}

}  // namespace

void WrapSignalHandlers() {
  const int saved_errno = errno;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    if (CanWait(number) && NextSigaction(number, nullptr, &action) == 0 &&
        NeedsWrapping(action.sa_handler)) {
      InstallWrapped(number, action, nullptr);
    }
  }
  errno = saved_errno;
}

void DeferSignals() { thread.depth = thread.depth + 1; }

void DeliverSignals() {
  thread.depth = thread.depth - 1;
  if (thread.count.load(std::memory_order_relaxed) > 0 && thread.depth == 0) SendWaiting();
}

void ForgetParentsSignals() {
  for (Arrival& arrival : thread.waiting()) arrival.number = 0;  // sending that does nothing
}

}  // namespace softrvt::shim

namespace shim = softrvt::shim;

#define INTERPOSE_SIGACTION(name)                                                           \
  INTERPOSE(int, name, int number, const struct sigaction* action, struct sigaction* old) { \
    return shim::SetAction(number, action, old);                                            \
  }
INTERPOSE_SIGACTION(sigaction)
INTERPOSE_SIGACTION(__sigaction)

#define INTERPOSE_SIGNAL(name)                                       \
  INTERPOSE(sighandler_t, name, int number, sighandler_t function) { \
    return shim::SetHandler(NEXT(name), number, function);           \
  }
INTERPOSE_SIGNAL(signal)
INTERPOSE_SIGNAL(bsd_signal)
INTERPOSE_SIGNAL(ssignal)
INTERPOSE_SIGNAL(sysv_signal)
INTERPOSE_SIGNAL(__sysv_signal)  // what signal() is in strict C
INTERPOSE_SIGNAL(sigset)

namespace softrvt::shim {
namespace {

int NextSigaction(int number, const struct sigaction* action, struct sigaction* old) {
  return NEXT(sigaction)(number, action, old);
}

}  // namespace
}  // namespace softrvt::shim
