// A trace in memory. docs/tracing.md gives the meaning of each field.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "rvt/types.h"

namespace softrvt::trace {

enum class EventType : uint8_t {
  kPost,
  kComplete,
  kDiscard,
  kPoll,
  kSend,
  kFault,
  kReceive,
  kDrop,
  kQpCreate,
  kQpState,
  kQpDestroy,
  kMrRegister,
  kMrDeregister,
  kKeyInvalidate,
  kMrGet,
  kMrPut,
  kMark,
  kTimer,
  kProblem,
};

// Texts point into their Trace, in which equal texts have equal addresses.
struct Event {
  EventType type = EventType::kProblem;
  bool response = false;
  bool retransmit = false;
  bool farewell = false;
  uint32_t qp = 0;
  uint32_t to_qp = 0;
  uint32_t mr = 0;
  uint32_t key = 0;
  std::optional<uint32_t> psn;
  std::optional<uint32_t> generation;
  uint32_t sequence = 0;
  std::optional<uint32_t> syndrome;
  uint64_t time = 0;
  uint64_t bytes = 0;
  uint64_t duration = 0;
  uint64_t reference = 0;
  rvt::WorkId work;
  std::string_view host;
  std::string_view name;     // the op, opcode, type, state, holder, mark, timer or text
  std::string_view outcome;  // the status or action
  std::string_view cause;
  std::string_view kind;
  std::string_view cm;
  std::string_view from;
  std::string_view to;
};

class Trace {
 public:
  Trace() = default;
  Trace(Trace&&) = default;
  Trace& operator=(Trace&&) = default;

  std::string_view Intern(std::string_view text) {
    const auto found = texts_.find(text);
    return found != texts_.end() ? *found : *texts_.emplace(text).first;
  }

  std::vector<Event> events;  // in order of time

 private:
  std::set<std::string, std::less<>> texts_;
};

}  // namespace softrvt::trace
