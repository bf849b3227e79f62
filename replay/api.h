// What the provider asks of the job that it runs in. The guest library, which is preloaded,
// implements it, and the provider finds it through kApiSymbol.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace softrvt::replay {

inline constexpr char kApiSymbol[] = "softrvt_replay";  // Api* (), null outside a job

// Says what the QPs of a process wait for, when the job is stuck. No other thread runs then.
class Witness {
 public:
  virtual void Testify(char* text, size_t room) = 0;  // lines, and a final NUL

 protected:
  ~Witness() = default;
};

// Times are nanoseconds since the job began, and INT64_MAX is never. Only one thread of the job
// runs at a time, and it keeps running through every call here but Sleep, OnVerb and OnEmptyPoll.
class Api {
 public:
  // Names this process for as long as it runs this program.
  struct Identity {
    int process = 0;
    uint64_t image = 0;
  };

  virtual int64_t Now() = 0;
  virtual uint64_t Random() = 0;
  virtual const char* NetworkPath() = 0;  // of a file that all processes share, empty at first
  virtual Identity Self() = 0;
  virtual bool IsAlive(Identity identity) = 0;
  // How many processes with a device have ended. Each such end wakes the other devices' threads.
  virtual uint64_t DevicesGone() = 0;

  // Makes the calling thread the one that serves this process's devices. It runs as soon as it is
  // due.
  virtual void BecomeDevice(Witness& witness) = 0;
  // For a device's thread: waits for `deadline`, for WakeDevice, or until `descriptor` is readable,
  // and says whether it is. It may be -1.
  virtual bool Sleep(int64_t deadline, int descriptor) = 0;
  virtual void WakeDevice(Identity owner, int64_t time) = 0;

  // The locks that this code takes are no scheduling points. Which ones the provider takes depends
  // on what it records and on the state of the heap, and neither may change a run.
  virtual void IgnoreLocksOf(std::span<const char> code) = 0;

  virtual void OnVerb() = 0;       // one has ended, and the seed may let others run
  virtual void OnEmptyPoll() = 0;  // lets others run, and time pass
  virtual void OnDelivery() = 0;   // ends the OnEmptyPoll of this process's threads
  virtual void OnProgress() = 0;   // work was posted or completed
  virtual void OnFutileRetry() = 0;
  virtual void OnOutsidePeer(const char* peer) = 0;

  // While true, the thread's calls take no time and draw no choices. Recording must not change a
  // run.
  virtual void SetUnseen(bool unseen) = 0;

 protected:
  ~Api() = default;
};

}  // namespace softrvt::replay
