#include "trace/view/reader.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "trace/format.h"

namespace softrvt::trace {
namespace {

using nlohmann::json;

struct EventSyntax {
  std::string_view event;
  EventType type;
  const char* name_key = nullptr;
  const char* outcome_key = nullptr;
};

constexpr EventSyntax kEvents[] = {
    {"post", EventType::kPost, "op"},
    {"complete", EventType::kComplete, "op", "status"},
    {"discard", EventType::kDiscard},
    {"poll", EventType::kPoll},
    {"send", EventType::kSend, "opcode"},
    {"fault", EventType::kFault, "opcode", "action"},
    {"receive", EventType::kReceive, "opcode"},
    {"drop", EventType::kDrop, "opcode"},
    {"qp-create", EventType::kQpCreate, "type"},
    {"qp-state", EventType::kQpState, "state"},
    {"qp-destroy", EventType::kQpDestroy},
    {"mr-register", EventType::kMrRegister},
    {"mr-deregister", EventType::kMrDeregister},
    {"key-invalidate", EventType::kKeyInvalidate},
    {"mr-get", EventType::kMrGet, "holder"},
    {"mr-put", EventType::kMrPut, "holder"},
    {"mark", EventType::kMark, "mark"},
    {"timer", EventType::kTimer, "timer"},
    {"problem", EventType::kProblem, "text"},
    {"failure", EventType::kProblem, "text"},
};

// The members of one line. An absent one is empty, and the first of a wrong type sets error().
class Members {
 public:
  Members(const json& object, Trace& trace) : object_(object), trace_(trace) {}

  template <typename Integer>
  void Number(const char* key, Integer& target) {
    const json* value = Find(key, json::value_t::number_unsigned, "a whole number");
    if (value == nullptr) return;
    const uint64_t number = *value;
    if (number > std::numeric_limits<Integer>::max()) Expect(key, "a smaller number");
    target = number;
  }
  void Number(const char* key, std::optional<uint32_t>& target) {
    if (object_.contains(key)) Number(key, target.emplace());
  }
  std::string_view Text(const char* key) {
    const json* value = key ? Find(key, json::value_t::string, "a string") : nullptr;
    return value ? trace_.Intern(value->get_ref<const std::string&>()) : std::string_view();
  }
  bool Flag(const char* key) {
    const json* value = Find(key, json::value_t::boolean, "true or false");
    return value && value->get<bool>();
  }
  void Require(const char* key) {
    if (!object_.contains(key)) Expect(key, "a value");
  }
  const std::string& error() const { return error_; }

 private:
  const json* Find(const char* key, json::value_t type, const char* expected) {
    const auto found = object_.find(key);
    if (found == object_.end()) return nullptr;
    if (found->type() == type) return &*found;
    Expect(key, expected);
    return nullptr;
  }
  void Expect(const char* key, const std::string& expected) {
    if (error_.empty()) error_ = "expected " + expected + " for \"" + key + "\"";
  }

  const json& object_;
  Trace& trace_;
  std::string error_;
};

std::string CheckHeader(const json& object) {
  const auto format = object.find("format"), version = object.find("version");
  if (format == object.end() || *format != std::string(kFormatName) || version == object.end() ||
      !version->is_number_unsigned()) {
    return "expected the first line of a softrvt trace";
  }
  if (*version == kFormatVersion) return "";
  return "this trace has format version " + version->dump() + ", and this softrvt reads version " +
         std::to_string(kFormatVersion);
}

std::string AddEvent(const json& object, Trace& trace) {
  if (!object.is_object()) return "expected a JSON object";
  if (object.contains("format")) return CheckHeader(object);
  Members members(object, trace);
  for (const char* key : {"t", "host", "event"}) members.Require(key);
  const auto* syntax = std::ranges::find(kEvents, members.Text("event"), &EventSyntax::event);
  if (syntax == std::end(kEvents)) return members.error();  // from a later release
  Event event{.type = syntax->type,
              .response = members.Flag("response"),
              .retransmit = members.Flag("retransmit"),
              .farewell = members.Flag("farewell"),
              .host = members.Text("host"),
              .name = members.Text(syntax->name_key),
              .outcome = members.Text(syntax->outcome_key),
              .cause = members.Text("cause"),
              .kind = members.Text("kind"),
              .cm = members.Text("cm"),
              .from = members.Text("from"),
              .to = members.Text("to")};
  members.Number("t", event.time);
  members.Number("qp", event.qp);
  members.Number("cq.id", event.work.cq_id);
  members.Number("cid", event.work.cid);
  members.Number("to_qp", event.to_qp);
  members.Number("psn", event.psn);
  members.Number("generation", event.generation);
  members.Number("sequence", event.sequence);
  members.Number("syndrome", event.syndrome);
  members.Number("bytes", event.bytes);
  members.Number("duration", event.duration);
  members.Number("mr", event.mr);
  members.Number("key", event.key);
  members.Number("reference", event.reference);
  if (members.error().empty()) trace.events.push_back(event);
  return members.error();
}

enum class LineEnd : uint8_t { kNewline, kCut, kTooLong };

// A process that crashed leaves zeros behind its last line, so a zero ends the file too.
LineEnd ReadLine(std::streambuf& input, std::string& line) {
  line.clear();
  for (int next; (next = input.sbumpc()) != '\n'; line += static_cast<char>(next)) {
    if (next == EOF || next == '\0') return LineEnd::kCut;
    if (line.size() == kMaxLineBytes) return LineEnd::kTooLong;
  }
  return LineEnd::kNewline;
}

std::string TooLarge(const std::string& name) {
  const std::string mebibytes = std::to_string(kMaxTraceBytes >> 20);
  return name + ": the limit for traces is " + mebibytes + " MiB; `head -c " + mebibytes +
         "M` keeps as much of the start as will open";
}

}  // namespace

std::string Reader::ReadFile(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return path + ": is a directory";
  const uint64_t size = std::filesystem::file_size(path, error);
  if (!error && bytes_ + size > kMaxTraceBytes) return TooLarge(path);
  std::ifstream input(path, std::ios::binary);
  if (!input) return "cannot read " + path + ": " + std::strerror(errno);
  try {
    return Read(input, path);
  } catch (const std::ios::failure& failure) {
    return "cannot read " + path + ": " + failure.code().message();
  }
}

std::string Reader::Read(std::istream& input, const std::string& name) {
  const size_t first_event = trace_.events.size();
  std::string line;
  LineEnd end = LineEnd::kNewline;
  for (size_t number = 1; end == LineEnd::kNewline; ++number) {
    const auto place = [&] { return name + ":" + std::to_string(number) + ": "; };
    end = ReadLine(*input.rdbuf(), line);
    bytes_ += line.size() + (end == LineEnd::kNewline);
    if (bytes_ > kMaxTraceBytes) return TooLarge(name);
    if (end == LineEnd::kTooLong) return place() + "expected a line of at most 1 MiB";
    if (number > 1 && line.find_first_not_of(" \t\r") == line.npos) continue;
    const json object = json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (number > 1 && end == LineEnd::kCut && object.is_discarded()) {
      warnings_.push_back(place() + "the trace is cut off here");
      break;
    }
    const std::string error = number == 1 ? CheckHeader(object) : AddEvent(object, trace_);
    if (!error.empty()) return place() + error;
  }
  MergeFile(first_event);
  return "";
}

void Reader::MergeFile(size_t first_event) {
  const auto first = trace_.events.begin() + first_event;
  std::map<std::string_view, std::string_view> names;
  uint64_t latest = 0;
  for (Event& event : std::span(first, trace_.events.end())) {
    // The order of the lines is the truth, even if the wall clock was set back.
    event.time = latest = std::max(latest, event.time);
    const auto [name, is_new] = names.try_emplace(event.host, event.host);
    for (int use = 2; is_new && !hosts_.insert(name->second).second; ++use) {
      name->second = trace_.Intern(std::string(event.host) + " (" + std::to_string(use) + ")");
    }
    event.host = name->second;
  }
  std::ranges::inplace_merge(trace_.events, first, {}, &Event::time);
}

}  // namespace softrvt::trace
