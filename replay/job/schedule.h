// Who runs next, and when. It makes no system call: the guests and the supervisor act on what it
// decides.
#pragma once

#include "replay/job/job.h"

namespace softrvt::replay {

// `length` from now, or kNever.
inline Nanos After(const Job& job, Nanos length) {
  return length > kEndOfTime - job.now ? kNever : job.now + length;
}

// Null if the table is full. A thread can run at once, and draws its streams from `entropy`.
Process* AddProcess(Job& job, int parent);
Thread* AddThread(Job& job, int process, uint64_t entropy);
void RemoveThread(Job& job, Thread& thread);
void RemoveProcess(Job& job, int process);  // with its threads and timers

// Lets the threads that wait for one of `events` run, in `process` or in all.
void Stir(Job& job, uint8_t events, int process = kNobody);
// Lets the thread run no later than `time`.
void WakeBy(Job& job, Thread& thread, Nanos time);

// Call it after a change to any timer.
void FindNextTimer(Job& job);

// Something has happened that shows the job not to be stuck.
inline void NoteProgress(Job& job) {
  job.futility_at_progress = job.futility;
  job.last_progress = job.now;
}
// Whether it has polled, timed out or retried for so long that nothing else is to be expected.
bool IsFutile(Job& job);

// Returns the thread that is to run, and moves the clock if it must. Returns kNobody if the
// supervisor is needed: for a timer, for the limit, or because nothing can run. Calling it again
// changes nothing.
int Pick(Job& job);

}  // namespace softrvt::replay
