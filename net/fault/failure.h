// What a program sees go wrong, where a Rule only disturbs the packets beneath it:
//
//   port down at 1s for 200ms on softrvt1
//   partition 1 from 2 after 100th write one-way
//   fail 3rd ibv_reg_mr with ENOMEM
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/fault/rule.h"
#include "rvt/verbs.h"

namespace softrvt::net {

inline constexpr uint32_t kMaxDevices = 16;
inline constexpr uint32_t kLastHost = 250;

std::string DeviceName(uint32_t device);  // "softrvt0"

struct Failure {
  enum class Kind : uint8_t {
    kPortDown,
    kChangeGid,
    kRemoveDevice,
    kPartition,
    kFailCall,
    kFailCompletion,
  };
  static constexpr int kKinds = 6;

  Kind kind = Kind::kPortDown;

  // It begins `at` this time, or once the packet that `after` names has left.
  rvt::Duration at{0};
  std::optional<Rule> after;
  rvt::Duration duration{0};  // of a port's outage or a partition; 0 is for good

  // A host is a number in a live run, and a name in a scenario.
  uint32_t device = 0;
  std::string host;  // empty for every host; in a partition, the one named first
  std::string other_host;
  bool one_way = false;  // only what `host` sends to `other_host` is lost

  // Which calls or send requests fail, counting from 1 in each process once the failure has begun.
  uint64_t first = 1;
  uint64_t last = 1;
  std::string call;               // one of kCalls
  std::optional<uint32_t> stack;  // only calls from there count
  int error = 0;
  rvt::WcStatus status = rvt::WcStatus::kSuccess;

  // Whether it happens to the cluster, so that all processes must agree on it.
  bool is_shared() const { return kind < Kind::kFailCall; }
  bool Hits(std::string_view host_name, uint32_t device_index) const;
  rvt::Time EndAfter(rvt::Time begin) const;
  friend bool operator==(const Failure&, const Failure&) = default;
};

const char* Name(Failure::Kind kind);  // "port-down"

// Whether only an RC request can end so. A `fail` rule with such a status passes over the others.
bool NeedsReliability(rvt::WcStatus status);

// The same failure always has the same text, and ParseFault reads it back.
std::string FormatFailure(const Failure& failure);

struct FaultPlan;

// Adds a rule of either sort to the plan. If the text is wrong, `error` says what was expected.
bool ParseFault(std::string_view text, RuleScope scope, FaultPlan& plan, std::string& error);

}  // namespace softrvt::net
