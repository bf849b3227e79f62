#include "conformance/runner/scene.h"

#include "bazel/absl_strings.h"

namespace softrvt::conformance {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLadderRungs = 40;
constexpr Nanoseconds kLongestWait = 1000s;

// Tolerances in real time. Timers may run from half to four times their length, plus the patience.
constexpr Nanoseconds kPatience = 3s;
constexpr Nanoseconds kSettleTime = 30ms;

Nanoseconds DurationOf(uint64_t value) {
  if (value > static_cast<uint64_t>(kLongestWait.count())) {
    throw ScriptError("a time must lie between 0 and " + FormatTime(kLongestWait));
  }
  return Nanoseconds(value);
}

template <typename Map>
auto& Named(Map& map, const std::string& name, const char* kind) {
  const auto found = map.find(name);
  if (found == map.end()) throw ScriptError(std::string("there is no ") + kind + " " + name);
  return found->second;
}

}  // namespace

std::string FormatNumber(uint64_t value) {
  if (value == kNone) return "none";
  return value < 1 << 21 ? absl::StrCat(value) : absl::StrFormat("0x%x", value);
}

std::string FormatTime(Nanoseconds time) { return absl::StrFormat("%.3f ms", time.count() / 1e6); }

void ExpectEqual(const std::string& field, uint64_t expected, uint64_t actual) {
  if (expected == actual) return;
  throw Mismatch(field + ": expected " + FormatNumber(expected) + ", actual " +
                 FormatNumber(actual));
}

Connection& Scene::ConnectionFor(Arguments& arguments) {
  return Named(connections, arguments.Text("qp").value_or("a"), "QP");
}

const Region& Scene::RegionFor(Arguments& arguments) {
  return Named(regions, arguments.Text("mr").value_or("m"), "region");
}

void Scene::PassUntil(Nanoseconds deadline, const std::function<bool()>& done) {
  // The last look comes after the deadline, in case this process was not running when it passed.
  for (bool expired = false; !done() && !expired;) {
    expired = target.Now() >= deadline;
    if (!expired || !target.exact()) target.Advance(deadline);
  }
}

bool Scene::Await(Arguments& arguments,
                  const std::function<std::optional<Nanoseconds>()>& happened) {
  const auto after = arguments.Find("after");
  const Nanoseconds delay = DurationOf(after.value_or(arguments.Get("within", 0)));
  const Nanoseconds since = after ? last_event_ : target.Now();
  const bool exact = target.exact();
  const Nanoseconds earliest = !after ? Nanoseconds::min() : exact ? delay : delay / 2;
  const Nanoseconds latest = exact ? delay : 4 * delay + kPatience;

  // Virtual time is free, so look further and say how late it was.
  std::optional<Nanoseconds> time;
  PassUntil(since + (exact ? 2 * latest + 1s : latest),
            [&] { return (time = happened()).has_value(); });
  if (!time) return false;
  if (*time - since < earliest || (exact && *time - since > latest)) {
    throw Mismatch("delay: expected " + FormatTime(delay) + ", actual " +
                   FormatTime(*time - since));
  }
  return true;
}

void Scene::Pause(Arguments& arguments, const std::function<bool()>& interrupted) {
  const auto length = arguments.Find("for");
  if (!length) return Settle(interrupted);
  PassUntil(target.Now() + DurationOf(*length), interrupted);
}

void Scene::Settle(const std::function<bool()>& interrupted) {
  PassUntil(target.Now() + (target.exact() ? 0s : kSettleTime), interrupted);
}

void Scene::Record(Nanoseconds time, const std::string& line) {
  const std::string stamp = FormatTime(time - start_);
  ladder_.push_back(std::string(14 - std::min<size_t>(14, stamp.size()), ' ') + stamp + "  " +
                    line);
  if (ladder_.size() <= kLadderRungs) return;
  ladder_.pop_front();
  ++rungs_forgotten_;
}

std::string Scene::Ladder() const {
  std::string text;
  if (rungs_forgotten_) text = "    (" + std::to_string(rungs_forgotten_) + " earlier lines)\n";
  for (const std::string& rung : ladder_) text += rung + "\n";
  return text;
}

}  // namespace softrvt::conformance
