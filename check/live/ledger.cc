#include "check/live/ledger.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "check/live/keep_out.h"
#include "provider/abi/abi.h"

namespace softrvt::check {
namespace {

using provider::Scheduler;

constexpr size_t kRememberedObjects = 1 << 12;
// The waits for another thread are bounded, since that may have crashed and be running exit
// handlers.
constexpr int kNapUs = 100;
constexpr int kMaxNaps = 50'000;

int NextTombstone() {
  constexpr uint32_t kTombstones = 1 << 30;
  static std::atomic<uint32_t> count = 0;  // a forked child goes on from its parent's
  return shim::DescriptorWatcher::kFirstTombstone - static_cast<int>(count++ % kTombstones);
}

}  // namespace

// A signal handler may call a verb.
class Ledger::Guard {
 public:
  explicit Guard(Ledger& ledger) : lock_(ledger.mutex_) {}

  // Lets other threads in. False once it has done so for long enough.
  bool Nap() {
    lock_.unlock();
    usleep(kNapUs);
    lock_.lock();
    return ++naps_ < kMaxNaps;
  }

 private:
  const shim::DeferredSignals deferred_;
  std::unique_lock<std::mutex> lock_;
  int naps_ = 0;
};

Ledger::Use::Use(Ledger& ledger, const void* object) {
  Facts facts;
  {
    Guard guard(ledger);
    Entry* entry = ledger.FindSettled(guard, object);
    if (entry == nullptr) return;
    if (entry->state == State::kAlive) {
      users_ = &entry->users;
      ++*users_;
      return;
    }
    facts = *entry;
  }
  alive_ = false;
  ledger.ReportUse(facts, /*destroying=*/false);
}

Ledger::Use::~Use() {
  if (users_ != nullptr) --*users_;
}

// Waits to see whether a destroy in another thread succeeds.
Ledger::Entry* Ledger::FindSettled(Guard& guard, const void* object) {
  while (true) {
    const auto it = entries_.find(object);
    if (it == entries_.end()) return nullptr;
    if (it->second.state != State::kDying) return &it->second;
    if (!guard.Nap()) return nullptr;
  }
}

const CallSite* Ledger::Here() {
  const CallSite site = Unwind();
  const Scheduler::Lock lock(scheduler_);
  return reporter_.Keep(site);
}

void Ledger::Add(const void* object, const char* noun, const void* context, rvt::Qpn qpn) {
  const Facts facts{.noun = noun, .context = context, .qpn = qpn, .created_at = Here()};
  const Guard guard(*this);
  static_cast<Facts&>(entries_[object]) = facts;
}

void Ledger::NoteEvent(const void* object) {
  const CallSite* here = Here();
  const Guard guard(*this);
  if (const auto it = entries_.find(object); it != entries_.end()) it->second.event_at = here;
}

bool Ledger::BeginDestroy(const void* object) {
  const CallSite* here = Here();
  std::optional<Facts> destroyed;
  {
    Guard guard(*this);
    Entry* entry = FindSettled(guard, object);
    if (entry != nullptr && entry->destroyed_at != nullptr) {
      destroyed = *entry;
    } else if (entry != nullptr) {
      entry->destroyed_at = here;
    }
  }
  destroyed ? ReportUse(*destroyed, /*destroying=*/true) : EndUses(object);
  return !destroyed;
}

void Ledger::AllowUse(const void* object) {
  const Guard guard(*this);
  shim::Find()->DeliverSignals();
  if (const auto it = entries_.find(object); it != entries_.end()) it->second.state = State::kAlive;
}

void Ledger::EndUses(const void* object) {
  shim::Find()->DeferSignals();
  Guard guard(*this);
  const auto it = entries_.find(object);
  if (it == entries_.end()) return;
  it->second.state = State::kDying;
  while (it->second.users > 0 && guard.Nap()) {
  }
}

bool Ledger::Keep(void* block, size_t size) {
  const Guard guard(*this);
  const auto it = entries_.lower_bound(block);
  if (it == entries_.end() || it->first >= static_cast<char*>(block) + size) return false;
  it->second.block = block;
  it->second.size = size;
  return true;
}

bool Ledger::IsKept(const void* object) {
  const Guard guard(*this);
  const auto it = entries_.find(object);
  return it != entries_.end() && it->second.block != nullptr;
}

void Ledger::EndDestroy(const void* object) {
  const Guard guard(*this);
  shim::Find()->DeliverSignals();
  const auto it = entries_.find(object);
  if (it == entries_.end()) return;
  Entry& entry = it->second;
  if (entry.block == nullptr) {  // it was refused
    entry.state = State::kAlive;
    entry.destroyed_at = nullptr;
    return;
  }
  // Every verb begins with the first field, the context. Any other is for the tools to report.
  const char* rest = static_cast<const char*>(object) + sizeof(ibv_context*);
  MarkFreed(rest, static_cast<char*>(entry.block) + entry.size - rest);
  entry.state = State::kDead;
  Remember(object);
}

void Ledger::Remember(const void* object) {
  dead_.push_back(object);
  if (dead_.size() <= kRememberedObjects) return;
  const auto oldest = entries_.extract(dead_.front());
  dead_.pop_front();
  const Entry& entry = oldest.mapped();
  if (entry.end == End::kClosed) {
    return provider::abi::FreeContext(static_cast<ibv_context*>(const_cast<void*>(oldest.key())));
  }
  entry.tombstone.fd == 0 ? ::operator delete(entry.block) : std::free(entry.block);
}

rdma_event_channel& Ledger::Bury(void* block, size_t size, const char* noun,
                                 const CallSite* destroyed_at) {
  const Guard guard(*this);
  Entry& entry = entries_[block];
  static_cast<Facts&>(entry) = {.noun = noun, .destroyed_at = destroyed_at};
  entry.state = State::kDead;
  entry.block = block;
  entry.size = size;
  entry.tombstone.fd = NextTombstone();
  Remember(block);
  return entry.tombstone;
}

void* Ledger::ReportTombstone(int fd, bool destroying) {
  Facts facts;
  void* block = nullptr;
  {
    const Guard guard(*this);
    const auto it = std::ranges::find(dead_.rbegin(), dead_.rend(), fd, [&](const void* object) {
      return entries_.at(object).tombstone.fd;
    });
    if (it == dead_.rend()) return nullptr;
    facts = entries_.at(*it);
    block = entries_.at(*it).block;
  }
  ReportUse(facts, destroying);
  return block;
}

void Ledger::ReportAccess(const void* address, const CallSite& site) {
  if (scheduler_.inherited()) return;
  Facts facts;
  {
    const Guard guard(*this);
    const auto next = entries_.upper_bound(address);
    if (next == entries_.begin()) return;
    const Entry& entry = std::prev(next)->second;
    if (entry.state != State::kDead || address >= static_cast<char*>(entry.block) + entry.size)
      return;
    facts = entry;
  }
  ReportUse(facts, /*destroying=*/false, site);
}

void Ledger::ReportUse(const Facts& facts, bool destroying, const CallSite& site) {
  const Scheduler::Lock lock(scheduler_);
  const std::string end = facts.end == End::kDestroyed ? "destroyed" : "closed";
  std::string what = destroying ? end + " twice" : "used after it was " + end;
  if (facts.end == End::kDeviceClosed) {
    what = std::string(destroying ? "destroyed" : "used") + " after its device was closed";
  }
  reporter_.Report(
      {.kind = Kind::kUseAfterDestroy, .message = facts.noun + (" was " + what), .qpn = facts.qpn},
      {{"used", reporter_.Keep(site)},
       {facts.end == End::kDestroyed ? "destroyed" : "closed", facts.destroyed_at},
       {"created", facts.created_at}});
}

void Ledger::ReportBlocked(const void* object, const std::string& reason, const CallSite* at) {
  Facts facts;
  {
    const Guard guard(*this);
    if (const auto it = entries_.find(object); it != entries_.end()) facts = it->second;
  }
  reporter_.Report({.kind = Kind::kUnacknowledgedEvents, .message = reason, .qpn = facts.qpn},
                   {{"blocked", at}, {"notified", facts.event_at}, {"created", facts.created_at}});
}

bool Ledger::BeginClose(ibv_context* context) {
  const CallSite* here = Here();
  std::optional<Facts> closed;
  std::map<CallSite, std::pair<Facts, int>> leaks;  // with how many were made there
  {
    const Guard guard(*this);
    if (const auto it = entries_.find(context); it != entries_.end()) closed = it->second;
    std::vector<const void*> left;
    for (auto& [object, entry] : entries_) {
      if (entry.context != context || entry.destroyed_at != nullptr) continue;
      ++leaks.try_emplace(*entry.created_at, entry, 0).first->second.second;
      entry.state = State::kDead;
      entry.end = End::kDeviceClosed;
      entry.destroyed_at = here;
      left.push_back(object);
    }
    for (const void* object : left) Remember(object);
  }
  if (closed) return ReportUse(*closed, /*destroying=*/true), false;
  const Scheduler::Lock lock(scheduler_);
  for (const auto& [site, leak] : leaks) {
    const auto& [facts, count] = leak;
    std::string text = std::string(facts.noun) + " was still alive when its device was closed";
    if (count > 1) text += ", as were " + std::to_string(count - 1) + " more from the same place";
    reporter_.Report({.kind = Kind::kLeak, .message = text, .qpn = facts.qpn},
                     {{"created", facts.created_at}, {"closed", here}});
  }
  return true;
}

void Ledger::KeepClosed(ibv_context* context) {
  const Facts facts{.noun = "a device", .destroyed_at = Here(), .end = End::kClosed};
  const Guard guard(*this);
  Entry& entry = entries_[context];
  static_cast<Facts&>(entry) = facts;
  entry.state = State::kDead;
  Remember(context);
}

}  // namespace softrvt::check
