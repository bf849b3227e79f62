// The lifetime checker. It follows the engine's events, and stands in the door to the user's
// memory, to find what a program does with buffers, regions and queues that are not its own yet.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "check/live/keep_out.h"
#include "check/live/read_targets.h"
#include "check/live/reporter.h"
#include "check/live/shadow.h"
#include "check/live/watchpoint.h"
#include "rvt/events.h"

namespace softrvt::check {

// What a destroyed MR or window shows in place of a key, and the way back.
constexpr rvt::Key Spoil(rvt::Key key) { return rvt::Key{rvt::Raw(key) ^ 0xdead0000}; }

// Subscribe it to kWork, kQps, kMemory and kProblems.
class Checker final : public rvt::Observer, public rvt::UserMemory {
 public:
  struct Options {
    Reporter& reporter;
    KeepOut& keep_out;
    rvt::Duration hold{0};  // the engine's Config::send_completion_delay
    std::optional<WatchedByte> watch;
    std::function<rvt::Time()> now;
    std::function<rvt::UserMemory&(rvt::UserMemory&)> wrap;       // Device::WrapMemory
    std::function<void(const std::function<void()>&)> with_lock;  // takes the process's
    std::function<void(const std::string&)> warn;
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
    uint64_t offset = 0;  // in the request's SGEs, taken together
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
    std::vector<Range> targets;   // those that it has in `read_targets_`
  };

  struct Qp {
    std::deque<rvt::WorkId> sends;  // until a poll has freed their slots
    rvt::WorkId last_fence;
    const CallSite* connected_at = nullptr;
  };

  struct Region {
    rvt::MrId id{};
    rvt::MrAttributes attributes;
    const CallSite* registered_at = nullptr;
    std::set<rvt::WorkId> users;  // the requests with a buffer in it
  };

  struct DeadKey {
    const char* event = "";        // "deregistered"
    rvt::Qpn by{};                 // if a request on that QP did it
    const CallSite* at = nullptr;  // null if that was the peer's request
    const CallSite* registered_at = nullptr;
    const CallSite* connected_at = nullptr;  // of the QP `by`
    uint64_t serial = 0;
  };

  Request* Find(rvt::WorkId id);
  Range RangeOf(const rvt::Sge& sge) const;
  void Hold(Request& request, const Buffer& buffer);
  bool IsWatched(const Request& request) const {
    return watchpoint_ && request.id == options_.watch->work;
  }
  void SetWatchpoint(const Request& request);
  void BeforeDeviceWrite(Range range);
  void AfterDeviceWrite(Range range);
  void CheckFence(const Request& request, const rvt::Posted& posted);
  void ForgetTargets(Request& request);
  void Verify(const Request& request);
  void Release(Request& request, std::optional<rvt::Key> only = std::nullopt);
  void ForgetSendQueue(rvt::Qpn qpn);
  void Bury(rvt::Key key, DeadKey death);

  void OnDamage(Shadow::Damage damage, Role role, Range range);
  void ReportIfHeld(Kind kind, const Request& request, const char* event, Range range = {});
  void ReportDamage(Shadow::Damage damage, const Request& request, const Buffer& buffer,
                    Range range);
  void ReportAccess(rvt::WorkId id, Range range, bool is_store, const CallSite& site);
  void ReportNeverSignaled(rvt::Problem problem);
  void ReportStaleKey(rvt::Problem problem);
  void Report(Kind kind, const rvt::Problem& problem, Evidence also = {}, Evidence more = {});
  const CallSite* RegisteredAt(uint64_t address) const;

  Options options_;
  Reporter& reporter_;
  KeepOut& keep_out_;
  rvt::UserMemory& memory_;
  Shadow shadow_;
  ReadTargets read_targets_;
  std::unique_ptr<Watchpoint> watchpoint_;  // while the request of Options::watch holds its byte

  // A receive is here until it retires. A send is here until a poll has freed its slot.
  std::map<rvt::WorkId, Request> requests_;
  std::unordered_map<rvt::Qpn, Qp> qps_;
  Request last_receive_;  // retired, but its completion may yet overrun the CQ
  std::unordered_map<rvt::Key, Region> regions_;

  std::unordered_map<rvt::Key, DeadKey> dead_keys_;
  std::deque<std::pair<rvt::Key, uint64_t>> deaths_;  // with serials, oldest first
  uint64_t next_serial_ = 0;
};

}  // namespace softrvt::check
