// What a program can learn of the machine that would differ from run to run, and the calls through
// which the kernel would work behind the schedule's back.
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>

#include "replay/guest/call.h"
#include "replay/guest/calls/clock.h"

namespace softrvt::replay {
namespace {

long GetRandom(Call& call) {
  if (call.argument[1] != 0 && !call.argument[0]) return -EFAULT;
  FillRandomly(call.Pointer<void>(0), call.argument[1]);
  return call.argument[1];
}

// The job really stays on one processor, where passing the token is cheapest.
long GetAffinity(Call& call) {
  const long bytes = call.PassOn();
  if (bytes > 0) {
    __builtin_memcpy(call.Pointer<void>(2), job->processors.data(),
                     std::min<size_t>(bytes, sizeof job->processors));
  }
  return bytes;
}

long SystemInformation(Call& call) {
  if (const long error = call.PassOn()) return error;
  struct sysinfo& info = *call.Pointer<struct sysinfo>(0);
  info = {.uptime = (kUptimeAtStart + job->now) / kSecond,
          .totalram = info.totalram,
          .freeram = info.totalram / 2,
          .procs = 1,
          .mem_unit = info.mem_unit};
  return 0;
}

long Refuse(Call& call) {
  Raise(Notice::kRefusedCall, call.name);
  return -ENOSYS;
}

// These work, but one that blocks keeps the token, and their timeouts are real.
long Tolerate(Call& call) {
  Raise(Notice::kUncontrolledCall, call.name);
  return call.PassOn();
}

constexpr Handler kCalls[] = {
    SOFTRVT_CALL(getrandom, GetRandom),
    SOFTRVT_CALL(getcpu,
                 [](Call& call) {
                   return GetProcessor(call.Pointer<unsigned>(0), call.Pointer<unsigned>(1));
                 }),
    SOFTRVT_CALL(sched_getaffinity, GetAffinity),
    SOFTRVT_CALL(sched_setaffinity, [](Call&) { return 0L; }),
    SOFTRVT_CALL(sysinfo, SystemInformation),
    SOFTRVT_CALL(io_uring_setup, Refuse),
    SOFTRVT_CALL(futex_waitv, Refuse),
    SOFTRVT_CALL(io_submit, Tolerate),
    SOFTRVT_CALL(semop, Tolerate),
    SOFTRVT_CALL(semtimedop, Tolerate),
    SOFTRVT_CALL(msgrcv, Tolerate),
    SOFTRVT_CALL(mq_timedreceive, Tolerate),
};

}  // namespace

void FillRandomly(void* bytes, size_t count) {
  for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
    const uint64_t word = Self().entropy.Next();
    __builtin_memcpy(static_cast<char*>(bytes) + done, &word, std::min(sizeof word, count - done));
  }
}

long GetProcessor(unsigned* processor, unsigned* node) {
  unsigned first = 0;
  for (const uint64_t word : job->processors) {
    first += std::countr_zero(word);
    if (word != 0) break;
  }
  if (processor) *processor = first;
  if (node) *node = 0;
  return 0;
}

std::span<const Handler> MachineCalls() { return kCalls; }

}  // namespace softrvt::replay
