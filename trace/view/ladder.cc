#include "trace/view/ladder.h"

#include "trace/view/words.h"

namespace softrvt::trace {
namespace {

using enum EventType;

Tone ToneOf(const Event& event) {
  switch (event.type) {
    case kPost:
      return Tone::kWork;
    case kComplete:
      return event.outcome == "SUCCESS" ? Tone::kWork : Tone::kFailure;
    case kSend:
    case kReceive:
      return event.retransmit || event.syndrome >= 0x20 || event.kind.starts_with("tid-resync")
                 ? Tone::kRecovery
                 : Tone::kPlain;
    case kQpState:
      return event.name == "ERR" ? Tone::kFailure : Tone::kQuiet;
    case kMrGet:
    case kMrPut:
      return Tone::kMemory;
    case kTimer:
      return Tone::kTimer;
    case kFault:
    case kDrop:
    case kDiscard:
    case kProblem:
      return Tone::kFailure;
    default:
      return Tone::kQuiet;
  }
}

class Builder {
 public:
  Builder(const Trace& trace, const LadderOptions& options)
      : events_(trace.events),
        story_(Join(trace)),
        lanes_(trace),
        shown_(options.follow ? Follow(trace, story_, *options.follow)
                              : std::vector<bool>(events_.size(), true)),
        every_packet_(options.every_packet),
        run_of_send_(events_.size(), kNone) {}

  Ladder Build() && {
    for (size_t i = 0; i < events_.size(); ++i) {
      if (shown_[i] && !story_.links[i].joined) Add(i);
    }
    for (const Run& run : runs_) {
      ladder_.rows[run.row].text =
          DescribePackets(events_[run.first], events_[run.last], run.count);
    }
    ladder_.lanes = lanes_.all();
    ladder_.works = std::move(story_.works);
    return std::move(ladder_);
  }

 private:
  // The packets behind the arrow of the same index.
  struct Run {
    size_t row;
    size_t first;
    size_t last;
    size_t count = 1;
  };

  void Add(size_t index) {
    const Event& event = events_[index];
    if (event.type == kSend) return AddSend(index);
    if (event.type == kReceive) return AddReceive(index);
    const size_t row = AddRow(index, Describe(event));
    if (event.type == kMrGet) {
      open_bars_[{event.host, event.reference}] = ladder_.bars.size();
      ladder_.bars.push_back({row});
    } else if (event.type == kMrPut) {
      if (auto bar = open_bars_.extract({event.host, event.reference})) {
        ladder_.bars[bar.mapped()].last_row = row;
      }
    }
  }

  size_t AddRow(size_t index, std::string text) {
    const Event& event = events_[index];
    const size_t row = ladder_.rows.size(), lane = lanes_.Of(event);
    ladder_.rows.push_back({event.time - events_[0].time, lane, event.qp, story_.links[index].work,
                            ToneOf(event), std::move(text)});
    open_runs_.erase({lane, event.qp});
    return row;
  }

  void AddSend(size_t index) {
    const Links& links = story_.links[index];
    const bool arrived = links.arrival != kNone;
    Arrow arrow{
        .from_lane = lanes_.Of(events_[index]),
        .to_lane = arrived ? lanes_.Of(events_[links.arrival]) : lanes_.OfPeer(events_[index])};
    arrow.lost = !arrived && lanes_.all()[arrow.to_lane].traced;
    if (links.mishap != kNone) {
      const Event& fault = events_[links.mishap];
      arrow.fate = DescribeFault(fault);
      arrow.lost |= fault.outcome == "drop" || fault.outcome == "corrupt";
    } else if (arrow.lost) {
      arrow.fate = "never arrived";
    }
    run_of_send_[index] = AddPacket(index, std::move(arrow));
  }

  void AddReceive(size_t index) {
    const Links& links = story_.links[index];
    const size_t run = links.send == kNone ? kNone : run_of_send_[links.send];
    const size_t peer = lanes_.OfPeer(events_[index]);
    if (links.mishap != kNone) {
      const size_t row = AddRow(index, Describe(events_[links.mishap]));
      ladder_.rows[row].tone = Tone::kFailure;
      if (run != kNone && links.send == runs_[run].first)
        ladder_.arrows[run].arrivals.push_back(row);
    } else if (run == kNone) {
      AddPacket(index, {.from_lane = peer, .to_lane = lanes_.Of(events_[index])});
    } else if (links.send == runs_[run].first) {
      const Links& sent = story_.links[links.send];
      const bool late = sent.mishap != kNone && events_[sent.mishap].outcome != "cut" &&
                        (events_[sent.mishap].outcome != "duplicate" || sent.arrival != index);
      const std::string text = late ? Describe(events_[links.send]) + " arrives" : "";
      ladder_.arrows[run].arrivals.push_back(AddRow(index, text));
    }
  }

  // Returns the packet's run.
  size_t AddPacket(size_t index, Arrow arrow) {
    const std::pair place(lanes_.Of(events_[index]), events_[index].qp);
    const auto open = open_runs_.find(place);
    if (open != open_runs_.end() && Continues(open->second, index, arrow)) {
      runs_[open->second].last = index;
      ++runs_[open->second].count;
      return open->second;
    }
    const size_t row = AddRow(index, "");
    ladder_.rows[row].arrow = open_runs_[place] = runs_.size();
    runs_.push_back({row, index, index});
    ladder_.arrows.push_back(std::move(arrow));
    return runs_.size() - 1;
  }

  bool Continues(size_t run, size_t index, const Arrow& arrow) const {
    const size_t previous = runs_[run].last;
    const Event &last = events_[previous], &next = events_[index];
    const auto stem = [](std::string_view opcode) { return opcode.substr(0, 4); };
    const bool consecutive =
        next.generation ? next.generation == last.generation && next.sequence == last.sequence + 1
                        : last.psn && next.psn == ((*last.psn + 1) & 0xffffff);
    return !every_packet_ && consecutive && last.bytes > 0 && next.bytes > 0 &&
           last.type == next.type && stem(last.name) == stem(next.name) &&
           last.name.find("LAST") == last.name.npos && last.name.find("ONLY") == last.name.npos &&
           last.retransmit == next.retransmit &&
           story_.links[previous].work == story_.links[index].work &&
           arrow.fate == ladder_.arrows[run].fate && (arrow.fate.empty() || arrow.lost);
  }

  const std::vector<Event>& events_;
  Story story_;
  const Lanes lanes_;
  const std::vector<bool> shown_;
  const bool every_packet_;

  Ladder ladder_;
  std::vector<Run> runs_;
  std::vector<size_t> run_of_send_;
  std::map<std::pair<size_t, uint32_t>, size_t> open_runs_;  // by lane and QP
  std::map<std::pair<std::string_view, uint64_t>, size_t> open_bars_;
};

}  // namespace

Ladder BuildLadder(const Trace& trace, const LadderOptions& options) {
  return Builder(trace, options).Build();
}

}  // namespace softrvt::trace
