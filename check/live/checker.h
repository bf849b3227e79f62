// The lifetime checker. It follows the engine's events, and stands in the door to the user's
// memory, to find what a program does with buffers, regions and queues that are not its own yet.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "check/finding.h"
#include "check/live/call_site.h"
#include "check/live/shadow.h"
#include "rvt/events.h"

namespace softrvt::check {

// Subscribe it to kWork, kQps, kMemory and kProblems.
class Checker final : public rvt::Observer, public rvt::UserMemory {
 public:
  struct Options {
    KindSet suppressed;
    rvt::Duration hold{0};  // the engine's Config::send_completion_delay
    std::function<rvt::Time()> now;
    std::function<rvt::UserMemory&(rvt::UserMemory&)> wrap;  // Device::WrapMemory
    std::function<void(const Finding&)> report;  // each kind once for each place in the program
  };

  explicit Checker(Options options);

  void Pin(rvt::MrId mr, uint64_t address, uint64_t length) override {
    memory_.Pin(mr, address, length);
  }
  void Unpin(rvt::MrId mr) override { memory_.Unpin(mr); }
  bool ReadMemory(rvt::MrId mr, uint64_t address, rvt::MutableBytes into) override;
  size_t ReadMemoryWithCrc(rvt::MrId mr, uint64_t address, std::span<rvt::CrcSlot> slots) override;
  bool WriteMemory(rvt::MrId mr, uint64_t address, rvt::Bytes from) override;
  std::optional<uint64_t> UpdateWord(rvt::MrId mr, uint64_t address, rvt::Operation operation,
                                     uint64_t swap_or_add, uint64_t compare) override;

  void OnPosted(const rvt::Posted& posted) override;
  void OnRetired(const rvt::Completion& completion) override;
  void OnDiscarded(rvt::Qpn qpn, rvt::WorkId id) override;
  void OnPolled(const rvt::Completion& completion) override;
  void OnQpState(rvt::Qpn qpn, rvt::QpState before, const rvt::QpAttributes& after) override;
  void OnQpDestroyed(rvt::Qpn qpn) override { ForgetSendQueue(qpn); }
  void OnRegistered(rvt::MrId mr, rvt::Key key, const rvt::MrAttributes& attributes) override;
  void OnDeregistered(rvt::MrId mr, rvt::Key key) override;
  void OnKeyInvalidated(rvt::Key key, rvt::Qpn by) override;
  void OnProblem(const rvt::Problem& problem) override;

 private:
  struct Buffer {
    rvt::Key lkey{};
    Range range;
  };

  struct Request {
    rvt::Qpn qpn{};
    rvt::WorkId id;
    uint64_t wr_id = 0;
    rvt::Operation operation = rvt::Operation::kSend;
    Role role = Role::kSource;
    bool signaled = false;
    bool retired = false;
    rvt::Key revokes{};                       // for an invalidation or a bind
    rvt::Time held_until = rvt::Time::min();  // it has succeeded, but the program cannot know yet
    const CallSite* posted_at = nullptr;
    std::vector<Buffer> buffers;  // those that it holds in the shadow
  };

  struct Region {
    rvt::MrAttributes attributes;
    const CallSite* registered_at = nullptr;
    std::set<rvt::WorkId> users;  // the requests with a buffer in it
  };

  struct DeadKey {
    const char* event = "";        // "deregistered"
    rvt::Qpn by{};                 // if a request on that QP did it
    const CallSite* at = nullptr;  // null if that was the peer's request
    uint64_t serial = 0;
  };

  struct Evidence {
    const char* event;
    const CallSite* site;  // may be null
  };

  Request* Find(rvt::WorkId id);
  void Watch(Request& request, const rvt::Sge& sge);
  void Verify(const Request& request);
  void Release(Request& request, std::optional<rvt::Key> only = std::nullopt);
  void ForgetSendQueue(rvt::Qpn qpn);
  void Bury(rvt::Key key, DeadKey death);

  void OnDamage(Shadow::Damage damage, Role role, Range range);
  void ReportIfHeld(Kind kind, const Request& request, const char* event, Range range = {});
  void ReportDamage(Shadow::Damage damage, const Request& request, const Buffer& buffer,
                    Range range);
  void ReportNeverSignaled(rvt::Problem problem);
  void ReportStaleKey(const rvt::Problem& problem);
  void Report(Kind kind, const rvt::Problem& problem, Evidence also = {});
  const CallSite* RegisteredAt(uint64_t address) const;

  Options options_;
  rvt::UserMemory& memory_;
  Shadow shadow_;
  CallSites call_sites_;

  // A receive is here until it retires. A send is here until a poll has freed its slot.
  std::map<rvt::WorkId, Request> requests_;
  std::unordered_map<rvt::Qpn, std::deque<rvt::WorkId>> send_queues_;
  Request last_receive_;  // retired, but its completion may yet overrun the CQ
  std::unordered_map<rvt::Key, Region> regions_;

  std::unordered_map<rvt::Key, DeadKey> dead_keys_;
  std::deque<std::pair<rvt::Key, uint64_t>> deaths_;  // with serials, oldest first
  uint64_t next_serial_ = 0;

  std::set<std::pair<Kind, const CallSite*>> reported_;
};

}  // namespace softrvt::check
