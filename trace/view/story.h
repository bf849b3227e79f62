// Joins what the records of a trace leave apart: each packet with its fault and its arrivals, and
// each event with the work request behind it. A cid is not on the wire, so a responder's packets
// are joined by connection and PSN.
#pragma once

#include "trace/view/event.h"

namespace softrvt::trace {

inline constexpr size_t kNone = SIZE_MAX;

// What belongs with one event. `work` is an index into Story::works; the rest are events.
struct Links {
  size_t work = kNone;
  size_t send = kNone;     // of a receive
  size_t arrival = kNone;  // the first one of a send
  size_t mishap = kNone;   // the fault that hit a send, or the drop that followed a receive
  bool joined = false;     // this fault or drop is another event's `mishap`
};

struct Work {
  std::string_view host;
  rvt::WorkId id;
  uint32_t qp = 0;
  size_t post = kNone;
  size_t end = kNone;          // its completion or discarding
  size_t last_packet = kNone;  // the receive that let it complete, which may be another's ACK
};

struct Story {
  std::vector<Links> links;  // one for each event
  std::vector<Work> works;
};

Story Join(const Trace& trace);

// Which work requests to follow. What is left out matches any.
struct WorkFilter {
  uint64_t cid = 0;
  std::optional<uint64_t> cq_id;
  std::string host;

  bool Matches(const Work& work) const;
};

// For each event, whether it is about a matching work request: its post, packets, references and
// completion, and the timers and recovery of both its QPs meanwhile.
std::vector<bool> Follow(const Trace& trace, const Story& story, const WorkFilter& filter);

}  // namespace softrvt::trace
