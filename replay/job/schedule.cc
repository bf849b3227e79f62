#include "replay/job/schedule.h"

#include <algorithm>
#include <utility>

namespace softrvt::replay {
namespace {

// A few seconds' work. A program may have a limit of its own, in polls or in time.
constexpr uint64_t kFutilityLimit = 32'000'000;
constexpr Nanos kShortestFutileTime = 5 * kSecond;

bool CanBePicked(Job& job, const Thread& thread) {
  return thread.used && !thread.exiting && !job.processes[thread.process].stopped;
}

bool Precedes(const Thread& one, const Thread& other) {
  return one.device != other.device ? one.device : one.rank < other.rank;
}

}  // namespace

Process* AddProcess(Job& job, int parent) {
  Process* process = job.processes.Add([](const Process& each) { return !each.used; });
  if (!process) return nullptr;
  process->parent = parent;
  process->address_space = process->image = ++job.serial;
  process->start = job.now;
  if (parent != kNobody) {
    process->name = job.processes[parent].name;
    process->ignores_child_stops = job.processes[parent].ignores_child_stops;
    process->reserved_actions = job.processes[parent].reserved_actions;
  }
  process->used = true;
  return process;
}

Thread* AddThread(Job& job, int process, uint64_t entropy) {
  Thread* thread = job.threads.Add([](const Thread& each) { return !each.used; });
  if (!thread) return nullptr;
  thread->process = process;
  thread->choices = net::Random::From({entropy, 1});
  thread->entropy = net::Random::From({entropy, 2});
  thread->rank = thread->choices.Next();
  thread->due = job.now;
  thread->used = true;
  ++job.program_threads;
  return thread;
}

void RemoveThread(Job& job, Thread& thread) {
  thread.used = false;
  if (!thread.device) return void(--job.program_threads);
  ++job.devices_gone;
  for (Thread& other : job.threads.all()) {
    if (other.used && other.device) WakeBy(job, other, job.now);
  }
}

void RemoveProcess(Job& job, int process) {
  for (Thread& thread : job.threads.all()) {
    if (thread.used && thread.process == process) RemoveThread(job, thread);
    if (thread.vfork_child == process) thread.vfork_child = kNobody;
  }
  for (Timer& timer : job.timers.all()) {
    if (timer.process == process) timer = {};
  }
  FindNextTimer(job);
  for (Process& child : job.processes.all()) {
    if (!child.used || child.parent != process) continue;
    child.parent = kNobody;
    child.doomed |= child.dies_with_parent;
  }
  job.processes[process].used = false;
}

void Stir(Job& job, uint8_t events, int process) {
  for (Thread& thread : job.threads.all()) {
    if (thread.used && (thread.events & events) &&
        (process == kNobody || thread.process == process)) {
      WakeBy(job, thread, job.now);
    }
  }
}

void WakeBy(Job& job, Thread& thread, Nanos time) {
  thread.due = std::min(thread.due, time);
  if (thread.device) job.urgent = std::min(job.urgent, time);
}

void FindNextTimer(Job& job) {
  job.next_timer = kNever;
  for (const Timer& timer : job.timers.all()) job.next_timer = std::min(job.next_timer, timer.due);
  job.urgent = std::min(job.urgent, job.next_timer);
}

bool IsFutile(Job& job) {
  if (job.futility - job.futility_at_progress < kFutilityLimit ||
      job.now - job.last_progress < kShortestFutileTime) {
    return false;
  }
  // One long sleep or alarm may be what all the others are waiting for.
  const auto sleeps_on = [&](const Thread& thread) {
    const bool old = job.futility - thread.futility_at_wait >= kFutilityLimit / 2;
    return CanBePicked(job, thread) && thread.due != kNever && thread.due > job.now && old;
  };
  const auto will_ring_once = [](const Timer& timer) {
    return timer.due != kNever && timer.period == 0;
  };
  return std::ranges::none_of(job.threads.all(), sleeps_on) &&
         std::ranges::none_of(job.timers.all(), will_ring_once);
}

int Pick(Job& job) {
  const Nanos halt = std::min(job.limit, job.next_timer);
  while (!job.attention && job.now < halt) {
    const Thread* best = nullptr;
    Nanos next = job.next_timer;
    job.urgent = halt;
    for (const Thread& thread : job.threads.all()) {
      if (!CanBePicked(job, thread)) continue;
      if (thread.device) job.urgent = std::min(job.urgent, thread.due);
      next = std::min(next, thread.due);
      if (thread.due <= job.now && (!best || Precedes(thread, *best))) best = &thread;
    }
    if (best) return job.threads.IndexOf(*best);
    if (std::exchange(job.memory_changed, false)) {
      Stir(job, kMemory);
    } else if (next == kNever || IsFutile(job)) {
      break;
    } else {
      job.now = std::min(next, halt);
    }
  }
  return kNobody;
}

}  // namespace softrvt::replay
