// The objects that a program has made, and the last that it has destroyed. The memory of those is
// kept, so that a pointer to one still leads to us and names nothing else.
#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "check/live/reporter.h"
#include "provider/schedule/scheduler.h"
#include "provider/shim/deferred_signals.h"

namespace softrvt::check {

// An object is known by the program's pointer to it, and one that is unknown is taken to be alive.
// The ledger has a lock of its own, since every poll comes here. Call it without the process's.
class Ledger {
 public:
  // Keeps a destroy in another thread waiting, so that even a race ends in a finding.
  class Use {
   public:
    Use(Ledger& ledger, const void* object);
    Use(const Use&) = delete;
    ~Use();
    explicit operator bool() const { return alive_; }

   private:
    const shim::DeferredSignals deferred_;  // a handler's destroy would wait for this very thread
    std::atomic<int>* users_ = nullptr;
    bool alive_ = true;
  };

  Ledger(provider::Scheduler& scheduler, Reporter& reporter)
      : scheduler_(scheduler), reporter_(reporter) {}

  void Add(const void* object, const char* noun, const void* context, rvt::Qpn qpn = {});
  bool CheckAlive(const void* object) { return static_cast<bool>(Use(*this, object)); }
  void NoteEvent(const void* object);

  // Closing a device goes through these two. BeginClose is false if it is the second; otherwise it
  // reports the objects that are left, which die with it.
  bool BeginClose(ibv_context* context);
  void KeepClosed(ibv_context* context);

  // A destroy goes through these in turn. BeginDestroy is false if it is the second. Others may use
  // the object again from AllowUse to EndUses, while the destroy waits for them. At other times
  // they wait for the destroy, so the thread's signal handlers are deferred.
  bool BeginDestroy(const void* object);
  void AllowUse(const void* object);
  void EndUses(const void* object);
  bool Keep(void* block, size_t size);
  bool IsKept(const void* object);
  void EndDestroy(const void* object);

  // For what libibverbs or librdmacm is about to free. Returns a channel with a tombstone for a
  // descriptor, which lasts as long as the block.
  rdma_event_channel& Bury(void* block, size_t size, const char* noun,
                           const CallSite* destroyed_at);
  // Reports the use of a tombstone. Returns its block, or null if that has gone.
  void* ReportTombstone(int fd, bool destroying);

  // Reports a load or store, if it was of a destroyed object.
  void ReportAccess(const void* address, const CallSite& site);

  // This one needs the process's lock.
  void ReportBlocked(const void* object, const std::string& reason, const CallSite* at);

 private:
  enum class State { kAlive, kDying, kDead };

  enum class End { kDestroyed, kClosed, kDeviceClosed };

  struct Facts {
    const char* noun = "";  // "a QP"
    const void* context = nullptr;
    rvt::Qpn qpn{};
    const CallSite* created_at = nullptr;
    const CallSite* event_at = nullptr;  // where the program got its last event
    const CallSite* destroyed_at = nullptr;
    End end = End::kDestroyed;
  };

  struct Entry : Facts {
    State state = State::kAlive;
    std::atomic<int> users = 0;
    void* block = nullptr;
    size_t size = 0;
    rdma_event_channel tombstone = {};  // only for a library's block
  };

  class Guard;

  const CallSite* Here();
  Entry* FindSettled(Guard& guard, const void* object);
  void ReportUse(const Facts& facts, bool destroying, const CallSite& site = Unwind());
  void Remember(const void* object);

  provider::Scheduler& scheduler_;
  Reporter& reporter_;
  std::mutex mutex_;  // taken after the process's
  std::map<const void*, Entry> entries_;
  std::deque<const void*> dead_;  // oldest first
};

}  // namespace softrvt::check
