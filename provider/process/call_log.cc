#include "provider/process/call_log.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "net/fault/calls.h"
#include "net/fault/random.h"
#include "topology/run_log.h"

namespace softrvt::provider {
namespace {

// A run under --fail-each must go as the command that repeats it does.
class Unseen {
 public:
  explicit Unseen(replay::Api* job) : job_(job) {
    if (job_) job_->SetUnseen(true);
  }
  Unseen(const Unseen&) = delete;
  ~Unseen() {
    if (job_) job_->SetUnseen(false);
  }

 private:
  replay::Api* const job_;
};

std::string_view FileNameOf(const check::Frame& frame) {
  return std::string_view(frame.module).substr(frame.module.rfind('/') + 1);
}

// Code that was generated at run time has no file, and no lasting address.
uint32_t NameOf(const std::vector<check::Frame>& frames) {
  uint64_t hash = 0;
  const auto mix = [&hash](uint64_t value) { hash = net::Random::From({hash, value}).Next(); };
  for (const check::Frame& frame : frames) {
    for (const unsigned char letter : FileNameOf(frame)) mix(letter);
    if (!frame.module.empty()) mix(frame.offset);
  }
  return static_cast<uint32_t>(hash);
}

std::string ToJson(const std::vector<check::Frame>& frames) {
  std::string list;
  for (const check::Frame& frame : frames) {
    list += list.empty() ? "" : ",";
    list +=
        trace::JsonObject().Text("module", frame.module).Number("offset", frame.offset).ToString();
  }
  return "[" + list + "]";
}

}  // namespace

CallLog::CallLog(const topology::Settings& settings, replay::Api* virtual_job)
    : settings_(settings), virtual_job_(virtual_job) {
  const Unseen unseen(virtual_job_);
  Append("process", trace::JsonObject().Text("program", program_invocation_short_name));
}

uint32_t CallLog::OnCall(std::string_view call, size_t device) {
  if (is_learning() && !net::FindCall(call)->sets_up_or_posts) return 0;
  const Unseen unseen(virtual_job_);
  const Stack& stack = Here();
  if (is_learning() && logged_.emplace(call, device, stack.name).second) {
    Append("call", trace::JsonObject()
                       .Text("call", call)
                       .Number("host", settings_.host)
                       .Number("device", device)
                       .Number("stack", stack.name)
                       .Json("frames", ToJson(stack.frames)));
  }
  return stack.name;
}

void CallLog::OnFailure() {
  const Unseen unseen(virtual_job_);
  Append("failure", {});
}

const CallLog::Stack& CallLog::Here() {
  const auto [entry, is_new] = stacks_.try_emplace(check::Unwind());
  auto& [addresses, stack] = *entry;
  if (!is_new) return stack;
  stack.frames = check::Locate(addresses);
  stack.name = NameOf(stack.frames);
  return stack;
}

void CallLog::Append(const char* event, trace::JsonObject members) const {
  if (settings_.run_log.empty()) return;
  const std::string line = members.Text("event", event).Number("pid", getpid()).ToString() + "\n";
  topology::AppendToRunLog(settings_.run_log.c_str(), line);
}

}  // namespace softrvt::provider
