#include <algorithm>

#include "bazel/absl_strings.h"
#include "trace/view/ladder.h"
#include "trace/view/words.h"

namespace softrvt::trace {
namespace {

constexpr size_t kNarrowestLane = 30, kWidestLane = 80;
constexpr size_t kArrowDecoration = 8;  // "|-- " and " ->|"

// A trace may come from anywhere, and must not steer the terminal.
std::string Printable(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const uint8_t byte = text[i];
    if (byte < 0x20 || byte == 0x7f) text[i] = '?';
    const bool c1 = byte == 0xc2 && static_cast<uint8_t>(text[i + 1]) < 0xa0;
    if (c1) text.replace(i, 2, "?");
  }
  return text;
}

// The part of a line to the right of the fixed columns.
class Canvas {
 public:
  Canvas(size_t lanes, size_t lane_width) : lane_width_(lane_width) {
    for (size_t lane = 0; lane < lanes; ++lane) Put(ColumnOf(lane), "|");
  }

  size_t ColumnOf(size_t lane) const { return lane * lane_width_; }

  void Put(size_t column, std::string_view text) {
    line_.resize(std::max(line_.size(), column + text.size()), ' ');
    line_.replace(column, text.size(), text);
  }

  void PutArrow(const Arrow& arrow, const std::string& label) {
    const size_t from = ColumnOf(arrow.from_lane), to = ColumnOf(arrow.to_lane);
    const size_t left = std::min(from, to) + 1, length = std::max(from, to) - left;
    if (from == to) {
      Put(from + 2, "to itself: " + label + " ");
    } else {
      const std::string text = " " + label.substr(0, length + 1 - kArrowDecoration) + " ";
      Put(left, std::string(length, '-'));
      Put(from < to ? left + 2 : from - 2 - text.size(), text);
      Put(from < to ? to - 1 : left, arrow.lost ? "X" : from < to ? ">" : "<");
    }
    if (!arrow.fate.empty()) line_ += " " + arrow.fate;
  }

  const std::string& line() const { return line_; }

 private:
  size_t lane_width_;
  std::string line_;
};

void PrintLine(const std::string& time, const std::string& qp, const std::string& work,
               const Canvas& canvas, std::ostream& out) {
  const std::string& line = canvas.line();
  out << absl::StreamFormat("%13s  %-8s  %-9s  %s\n", time, qp, work,
                            Printable(line.substr(0, line.find_last_not_of(' ') + 1)));
}

std::string Microseconds(uint64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

void PrintText(const Ladder& ladder, std::ostream& out) {
  size_t width = kNarrowestLane;
  for (const Row& row : ladder.rows) {
    if (row.tone != Tone::kFailure) width = std::max(width, row.text.size() + kArrowDecoration);
  }
  for (const Lane& lane : ladder.lanes) width = std::max(width, lane.title.size() + 2);
  width = std::min(width, kWidestLane);

  Canvas heading(0, width);
  for (size_t lane = 0; lane < ladder.lanes.size(); ++lane) {
    heading.Put(heading.ColumnOf(lane), ladder.lanes[lane].title);
  }
  PrintLine("time (us)", "QP", "cq.id:cid", heading, out);

  for (const Row& row : ladder.rows) {
    if (row.text.empty()) continue;
    Canvas canvas(ladder.lanes.size(), width);
    if (row.arrow != kNone) {
      canvas.PutArrow(ladder.arrows[row.arrow], row.text);
    } else {
      canvas.Put(canvas.ColumnOf(row.lane) + 2, row.text + " ");
    }
    std::string work;
    if (row.work != kNone) {
      const rvt::WorkId id = ladder.works[row.work].id;
      work = absl::StrCat(id.cq_id, ":", id.cid);
    }
    PrintLine(Microseconds(row.time), DescribeQp(row.qp), work, canvas, out);
  }
}

}  // namespace softrvt::trace
