// Signal handlers that use the device, and programs that disarm the guard against memory faults.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "tests/rough/cases.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

extern "C" sighandler_t bsd_signal(int, sighandler_t) noexcept;
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*);

namespace softrvt::loopback {
namespace {

constexpr size_t kLongBytes = 1 << 20;

Traffic* traffic;
ibv_cq* idle_cq;
std::atomic<int> handled;

// Keeps this thread inside verbs nearly all the time.
void WorkUntil(const auto& done) {
  while (!done()) {
    traffic->pair.a.Post(IBV_WR_RDMA_WRITE, 1, traffic->source.Sge(), At(traffic->written));
    Require(traffic->pair.a.AwaitSend() == IBV_WC_SUCCESS);
  }
}

void Prepare() {
  traffic = new Traffic(*new Device, kLongBytes);
  idle_cq = traffic->pair.b.send_cq;
}

void UseDevice() { Require(ibv_req_notify_cq(idle_cq, 0) == 0); }

void Fork() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  Require(waitpid(child, nullptr, 0) == child);
}

// With sysv_signal the handler runs once, and a second signal would end the process.
void HandleInsideVerbs(const std::string& what) {
  const auto use = [](int) { UseDevice(), ++handled; };
  if (what == "early") signal(SIGALRM, use);
  Prepare();
  if (what == "verb") signal(SIGALRM, use);
  if (what == "fork") signal(SIGALRM, [](int) { Fork(), ++handled; });
  if (what == "close")
    signal(SIGALRM, [](int) { close(dup(idle_cq->context->async_fd)), ++handled; });
  if (what == "exit") {
    atexit(UseDevice);
    signal(SIGALRM, [](int) { std::exit(0); });
  }
  for (int i = 0; i < 30; ++i) {
    if (what == "one-shot") Require(sysv_signal(SIGALRM, use) == SIG_DFL);
    ualarm(500 + 37 * i, 0);
    WorkUntil([&] { return handled > i; });
  }
  Require(what != "exit" && handled == 30);
}

// Each signal comes once, in order, with its value, on the stack and under the mask asked for.
void KeepSignalsWhole(const std::string&) {
  constexpr int kSignals = 2000;
  static char stack[256 << 10];
  Prepare();
  const stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
  Require(sigaltstack(&alternate, nullptr) == 0);
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaddset(&action.sa_mask, SIGUSR1);
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    Require(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGUSR2));
    Require(reinterpret_cast<uintptr_t>(&mask) - reinterpret_cast<uintptr_t>(stack) < sizeof stack);
    Require(info->si_code == SI_QUEUE && info->si_value.sival_int == handled++);
    UseDevice();
  };
  Require(sigaction(SIGRTMIN, &action, nullptr) == 0);

  const std::jthread sender([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (int i = 0; i < kSignals; ++i) {
      Require(sigqueue(getpid(), SIGRTMIN, {.sival_int = i}) == 0);
      if (i % 100 == 0) usleep(300);
    }
  });
  WorkUntil([] { return handled == kSignals; });

  struct sigaction seen = {};
  Require(sigaction(SIGRTMIN, nullptr, &seen) == 0 && seen.sa_sigaction == action.sa_sigaction);
  const sighandler_t plain = [](int) {};
  signal(SIGUSR1, plain);
  Require(sigaction(SIGUSR1, nullptr, &seen) == 0 && !(seen.sa_flags & SA_SIGINFO));
  Require(seen.sa_handler == plain && signal(SIGUSR1, SIG_DFL) == plain);
}

void Crash(int) { _exit(42); }

// The device must meet a fault, and not just know that the page has gone.
void Fault(Device& device, const auto& disarm) {
  Traffic near(device, kPage);
  near.Round();
  disarm();
  Require(mprotect(near.source.bytes.data(), kPage, PROT_NONE) == 0);
  near.pair.a.Post(IBV_WR_SEND, 1, near.source.Sge());
  Require(near.pair.a.AwaitSend() == IBV_WC_LOC_PROT_ERR);
}

void DisarmEveryWay(const std::string&) {
  Device device;
  for (auto* install : {signal, bsd_signal, ssignal, sysv_signal, __sysv_signal, sigset}) {
    Fault(device, [&] { install(SIGSEGV, Crash); });
  }
  struct sigaction action = {};
  action.sa_handler = Crash;
  Fault(device, [&] { __sigaction(SIGSEGV, &action, nullptr); });
  const uint64_t by_default[4] = {};
  Fault(device, [&] { syscall(SYS_rt_sigaction, SIGSEGV, by_default, nullptr, 8); });
  Fault(device, [] { sigignore(SIGSEGV); });

  sigset_t all;
  sigfillset(&all);
  Fault(device, [] { sighold(SIGSEGV); });
  Fault(device, [] { sigset(SIGSEGV, SIG_HOLD); });
  Fault(device, [] { sigblock(~0); });
  Fault(device, [] { sigsetmask(~0); });
  Fault(device, [&] { syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, 8); });
  Fault(device, [&] {
    ucontext_t context;
    volatile bool resumed = false;
    getcontext(&context);
    context.uc_sigmask = all;
    if (!std::exchange(resumed, true)) setcontext(&context);
  });
  Fault(device, [&] {
    sigjmp_buf blocked;
    sigprocmask(SIG_BLOCK, &all, nullptr);
    if (sigsetjmp(blocked, 1) != 0) return;
    Traffic(device, kPage).Round();
    siglongjmp(blocked, 1);
  });
}

void FaultInsideHandler(const std::string&) {
  Prepare();
  traffic->Round();
  Require(mprotect(traffic->source.bytes.data(), kPage, PROT_NONE) == 0);
  struct sigaction action = {};
  sigfillset(&action.sa_mask);
  action.sa_handler = [](int) {
    traffic->pair.a.Post(IBV_WR_SEND, 1, traffic->source.Sge(0, 8));
    Require(traffic->pair.a.AwaitSend() == IBV_WC_LOC_PROT_ERR);
    ++handled;
  };
  Require(sigaction(SIGUSR1, &action, nullptr) == 0 && raise(SIGUSR1) == 0 && handled == 1);
}

}  // namespace

Cases SignalCases() {
  return {{"handle-inside-verbs", HandleInsideVerbs},
          {"keep-signals-whole", KeepSignalsWhole},
          {"disarm-every-way", DisarmEveryWay},
          {"fault-inside-handler", FaultInsideHandler}};
}

}  // namespace softrvt::loopback
