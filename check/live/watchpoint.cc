#include "check/live/watchpoint.h"

#include <dirent.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>

namespace softrvt::check {
namespace {

enum class Catch { kNone, kUnwinding, kDone };
std::atomic<Catch> state = Catch::kNone;
CallSite store;
struct sigaction programs_action;

// It stays for good: a thread that blocks the signal may get it long after the store.
void OnTrap(int signal, siginfo_t* info, void* context) {
  constexpr int kFromPerf = 6;  // TRAP_PERF
  if (info->si_code == kFromPerf) {
    if (Catch none = Catch::kNone; !state.compare_exchange_strong(none, Catch::kUnwinding)) return;
    store = UnwindInterrupted();
    state = Catch::kDone;
  } else if (programs_action.sa_handler == SIG_DFL) {
    sigaction(signal, &programs_action, nullptr);
    raise(signal);
  } else if (programs_action.sa_flags & SA_SIGINFO) {
    programs_action.sa_sigaction(signal, info, context);
  } else if (programs_action.sa_handler != SIG_IGN) {
    programs_action.sa_handler(signal);
  }
}

void InstallHandler() {
  struct sigaction action = {};
  struct sigaction previous = {};
  action.sa_sigaction = OnTrap;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGTRAP, &action, &previous);
  if (previous.sa_sigaction != OnTrap) programs_action = previous;
}

int OpenEvent(uint64_t address, pid_t thread) {
  perf_event_attr event = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof event, .sample_period = 1};
  event.bp_type = HW_BREAKPOINT_W;
  event.bp_addr = address;
  event.bp_len = HW_BREAKPOINT_LEN_1;
  event.exclude_kernel = event.exclude_hv = 1;
  event.inherit = event.inherit_thread = event.remove_on_exec = event.sigtrap = 1;
  return static_cast<int>(
      syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

}  // namespace

std::unique_ptr<Watchpoint> Watchpoint::Set(uint64_t address) {
  std::unique_ptr<Watchpoint> watchpoint(new Watchpoint(address));
  const std::unique_ptr<DIR, int (*)(DIR*)> threads(opendir("/proc/self/task"), closedir);
  if (!threads) return nullptr;
  state = Catch::kNone;
  InstallHandler();
  while (const dirent* entry = readdir(threads.get())) {
    const auto thread = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (thread == 0) continue;
    if (const int event = OpenEvent(address, thread); event >= 0) {
      watchpoint->events_.push_back(event);
    } else if (errno != ESRCH) {
      return nullptr;
    }
  }
  return watchpoint;
}

Watchpoint::~Watchpoint() {
  Enable(false);  // a forked child may have copies of the descriptors
  for (const int event : events_) close(event);
}

void Watchpoint::Enable(bool enabled) {
  for (const int event : events_) {
    ioctl(event, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
  }
}

std::optional<CallSite> Watchpoint::Store() {
  return state == Catch::kDone ? std::optional(store) : std::nullopt;
}

}  // namespace softrvt::check
