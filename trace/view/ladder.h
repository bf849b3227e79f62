// A ladder diagram: time runs down, each host is a lane, and packets cross between them.
#pragma once

#include <ostream>

#include "trace/view/lanes.h"
#include "trace/view/story.h"

namespace softrvt::trace {

// The page's script and style sheet know these by their numbers.
enum class Tone : uint8_t { kPlain, kQuiet, kWork, kMemory, kRecovery, kTimer, kFailure };

struct Row {
  uint64_t time = 0;  // since the first event
  size_t lane = 0;
  uint32_t qp = 0;
  size_t work = kNone;
  Tone tone = Tone::kPlain;
  std::string text;      // empty where a packet merely arrives
  size_t arrow = kNone;  // if set, `text` is that arrow's label
};

// One packet, or a run of like ones.
struct Arrow {
  size_t from_lane = 0;
  size_t to_lane = 0;
  bool lost = false;
  std::string fate;              // empty if nothing happened to it
  std::vector<size_t> arrivals;  // rows; none if it was lost or an end is not traced
};

// The lifetime of one reference to an MR.
struct Bar {
  size_t first_row = 0;
  size_t last_row = kNone;  // if it was never released
};

struct Ladder {
  std::vector<Lane> lanes;
  std::vector<Row> rows;
  std::vector<Arrow> arrows;
  std::vector<Bar> bars;
  std::vector<Work> works;  // these point into the trace
};

struct LadderOptions {
  std::optional<WorkFilter> follow;
  bool every_packet = false;  // rather than one row for a run
};

Ladder BuildLadder(const Trace& trace, const LadderOptions& options);

void PrintText(const Ladder& ladder, std::ostream& out);
// One page that needs nothing else.
void PrintHtml(const Ladder& ladder, std::string_view title, std::ostream& out);

}  // namespace softrvt::trace
