// A thread's side of the token: how it gives it up, and gets it back.
#pragma once

#include <string_view>

#include "replay/api.h"
#include "replay/job/schedule.h"

namespace softrvt::replay {

// Null if this process is in no job.
extern Job* job;
extern Witness* witness;  // valid if this process has a device thread

// Whoever runs the program's code holds the token, so no thread-local storage is needed.
inline Thread& Self() { return job->threads[job->holder.load(std::memory_order_relaxed)]; }
inline Process& OwnProcess() { return job->processes[Self().process]; }

// Shows the supervisor that the holder is not spinning.
inline void NoteActivity() {
  job->activity.store(job->activity.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

// The calling thread has done something of use, and is no longer idle.
void NoteUsefulCall();

// Waits for the token, for the first time or after Hand.
void AwaitTurn(Thread& self);
// Gives the token to a thread, or to the supervisor for kNobody. Signals must be blocked.
void Hand(int next);

// Names the wait that follows, and draws the thread's place among those that wake with it.
void BeginWait(std::string_view call, int descriptor = -1);
// Gives up the token until `deadline`, or until one of `events`.
void Park(uint8_t events, Nanos deadline);

// A moment at which the seed may hold the thread up, so that others overtake it.
void SchedulingPoint(Nanos cost = 100);
// Lets the supervisor act now. The thread then carries on, ahead of all others.
void CallSupervisor();

// The thread has looked for something and found nothing. The more often it has, the longer this
// takes.
void Idle(std::string_view call, int descriptor = -1);
void IdleInPoll();  // the same for ibv_poll_cq, which makes no system call
// The device of this process has done something, so its threads' next looks may succeed.
void NoteDelivery();

// A scheduling point that takes ever longer in a thread that does nothing else, and so may be
// polling under the lock.
void NoteLockCall();

// The time, for the program. Reading it takes time, or a loop that waits for it would never end.
Nanos ReadClock();

// Has the supervisor tell the user, unless it has told of this kind before.
void Raise(Notice::Kind kind, std::string_view subject);

}  // namespace softrvt::replay
