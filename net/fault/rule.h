// An aimed fault, written much as one would say it:
//
//   drop 2nd ack
//   hold last tid-write-data for 5ms
//   cut after 3rd read-response
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rvt/packet.h"

namespace softrvt::net {

enum class Action : uint8_t {
  kPass,
  kDrop,
  kCorrupt,           // flips one bit that the ICRC covers
  kDuplicate,         // a copy follows, after the duration
  kHold,              // for the duration
  kReorder,           // holds it until the next packet to the same destination has left
  kHoldUntilTimeout,  // until a timer of either end expires
  kCut,               // the packet passes, and then the link is down for the duration
};

const char* Name(Action action);  // "duplicate"

struct Rule {
  static constexpr uint64_t kEndless = UINT64_MAX;

  Action action = Action::kDrop;
  rvt::Duration duration{0};  // a cut with none is for good
  bool one_way = false;       // a cut that lets packets in

  // Which packets count.
  std::optional<rvt::PacketKind> kind;
  bool final_only = false;  // PacketTag::last
  std::optional<uint64_t> qp_ordinal;
  std::optional<uint64_t> work_ordinal;
  std::optional<uint64_t> offset;
  std::string host;  // the simulated sender; the network hands a host only its own rules

  // Which of those are hit, counting from 1.
  uint64_t first = 1;
  uint64_t last = 1;

  bool Counts(const rvt::PacketTag& tag) const;
  friend bool operator==(const Rule&, const Rule&) = default;
};

// `from HOST` and `until timeout` need a view of both ends, which only the simulator has.
enum class RuleScope : uint8_t { kProcess, kSimulator };

// If the text is wrong, `error` says what was expected. No rule contains a semicolon.
std::optional<Rule> ParseRule(std::string_view text, RuleScope scope, std::string& error);
std::string FormatRule(const Rule& rule);

}  // namespace softrvt::net
