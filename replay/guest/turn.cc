#include "replay/guest/turn.h"

#include <linux/futex.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "replay/guest/gate.h"
#include "replay/guest/text.h"

namespace softrvt::replay {

Job* job = nullptr;
Witness* witness = nullptr;

namespace {

constexpr uint64_t kFutilityOfASwitch = 32;  // it costs about as much as so many empty polls
constexpr uint64_t kFutilityOfASystemCall = 32;

// The job is about to be killed. What the program has printed must not be lost with it.
[[noreturn]] void SayLastWords() {
  CatchSystemCalls(false);
  Kernel(SYS_prctl, PR_SET_TSC, PR_TSC_ENABLE);
  Self().unseen = true;
  fflush_unlocked(stdout);
  if (OwnProcess().device_thread != kNobody)
    witness->Testify(job->last_words.data(), job->last_words.size());
  Hand(kNobody);
  for (;;) Kernel(SYS_pause);
}

void Reschedule() {
  Thread& self = Self();
  const int index = job->threads.IndexOf(self);
  if (Pick(*job) != index) {
    // A handler is the program's code too, so none may run without the token.
    const uint64_t all = ~uint64_t{0};
    uint64_t mask = 0;
    Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
    if (const int next = Pick(*job); next != index) {
      if (next != kNobody) job->futility += kFutilityOfASwitch;
      Hand(next);
      AwaitTurn(self);
    }
    self.events = 0;
    if (mask != all) Kernel(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
  }
  self.events = 0;
}

void YieldToUrgentWork() {
  Self().rank = 0;
  Park(0, job->now);
}

// From 64 ns to 65 µs, with each power of two as likely as the next.
Nanos DrawStall(net::Random& random) {
  const Nanos least = Nanos{64} << random.Below(10);
  return least + static_cast<Nanos>(random.Below(least));
}

// A program that looks at many idle things before a busy one must not lose much time by it, so the
// stride grows slowly and rests at a millisecond. Only a long vigil goes on to a second.
Nanos StrideOfPoll(uint32_t polls) {
  constexpr uint32_t kPollsPerDoubling = 32, kLongVigil = 16384;
  const uint32_t first = std::min(polls / kPollsPerDoubling, 12U);
  const uint32_t second = std::min((polls - std::min(polls, kLongVigil)) / kPollsPerDoubling, 10U);
  return Nanos{250} << (first + second);
}

// Slow enough that a program can calibrate one clock against another.
Nanos StrideOfClock(uint32_t reads) { return Nanos{25} << std::min(reads / 16384, 18U); }

// Slower still, since honest work can take many locks.
Nanos StrideOfLock(uint32_t calls) { return Nanos{50} << std::min(calls >> 22, 14U); }

void PassIdleTime(std::string_view call, int descriptor, uint64_t futility) {
  Thread& self = Self();
  if (self.unseen || self.device || self.tracer) return;
  BeginWait(call, descriptor);
  job->futility += futility;
  const bool hopeful = self.hopeful_polls > 0;
  self.hopeful_polls -= hopeful;
  Park(kDelivery, After(*job, StrideOfPoll(hopeful ? 0 : self.empty_polls++)));
}

}  // namespace

void NoteUsefulCall() {
  Thread& self = Self();
  self.empty_polls = self.clock_reads = self.lock_calls = self.queries = 0;
  NoteProgress(*job);
}

void AwaitTurn(Thread& self) {
  const timespec patience = {.tv_sec = 1};
  while (self.turn.exchange(0) == 0) {
    if (Kernel(SYS_futex, &self.turn, FUTEX_WAIT, 0, &patience) == -ETIMEDOUT &&
        Kernel(SYS_kill, job->supervisor, 0) == -ESRCH) {
      Kernel(SYS_kill, Kernel(SYS_getpid), SIGKILL);  // the token will never come
    }
  }
  if (job->ending) SayLastWords();
}

void Hand(int next) {
  NoteActivity();
  job->holder = next;
  if (next == kNobody) {
    Kernel(SYS_kill, job->supervisor, kPokeSignal);
    return;
  }
  std::atomic<uint32_t>& turn = job->threads[next].turn;
  turn = 1;
  Kernel(SYS_futex, &turn, FUTEX_WAKE, 1);
}

void BeginWait(std::string_view call, int descriptor) {
  Thread& self = Self();
  Text(self.call) << call;
  self.descriptor = descriptor;
  self.outside = false;
  self.rank = self.choices.Next();
  self.futility_at_wait = job->futility;
  self.queries = 0;
  job->memory_changed = true;
}

void Park(uint8_t events, Nanos deadline) {
  Thread& self = Self();
  self.events = events;
  self.due = deadline;
  NoteActivity();
  Reschedule();
}

void SchedulingPoint(Nanos cost) {
  NoteActivity();
  Thread& self = Self();
  if (self.unseen || self.device || self.tracer) return;
  job->now += cost;
  job->memory_changed = true;
  self.queries = 0;
  if (job->program_threads > 1 && self.choices.Below(job->stall_odds) == 0) {
    BeginWait("");
    Park(0, job->now + DrawStall(self.choices));
  } else if (job->now >= job->urgent || job->attention) {
    YieldToUrgentWork();
  }
}

void CallSupervisor() {
  job->attention = true;
  YieldToUrgentWork();
}

void Idle(std::string_view call, int descriptor) {
  PassIdleTime(call, descriptor, kFutilityOfASystemCall);
}

void IdleInPoll() { PassIdleTime("ibv_poll_cq", -1, 1); }

void NoteDelivery() {
  constexpr uint8_t kQueuesInALap = 16;  // the thread may look at others before the one with news
  const int process = Self().process;
  for (Thread& thread : job->threads.all()) {
    if (thread.process == process) thread.hopeful_polls = kQueuesInALap;
  }
  Stir(*job, kDelivery, process);
}

void NoteLockCall() {
  if (!Self().unseen) SchedulingPoint(StrideOfLock(Self().lock_calls++));
}

Nanos ReadClock() {
  if (!Self().unseen) SchedulingPoint(StrideOfClock(Self().clock_reads++));
  return job->now;
}

void Raise(Notice::Kind kind, std::string_view subject) {
  Notice& notice = job->notices[kind];
  if (notice.raised) return;
  notice.kind = kind;
  notice.program = OwnProcess().name;
  Text(notice.subject) << subject;
  notice.raised = true;
}

}  // namespace softrvt::replay
