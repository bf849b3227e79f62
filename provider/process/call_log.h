// Names the call stacks from which the program calls the device, and tells --fail-each of them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "check/live/call_site.h"
#include "replay/api.h"
#include "topology/settings.h"
#include "trace/json.h"

namespace softrvt::provider {

// Every method needs the lock. topology/run_log.h describes what it writes.
class CallLog {
 public:
  // `virtual_job` is null in a live run.
  CallLog(const topology::Settings& settings, replay::Api* virtual_job);

  bool is_learning() const { return settings_.learns_calls; }  // it wants to hear of every call

  // Returns the name of the caller's stack, which is the same in every run of the same binaries.
  uint32_t OnCall(std::string_view call, size_t device);
  void OnFailure();

 private:
  struct Stack {
    uint32_t name = 0;
    std::vector<check::Frame> frames;
  };

  const Stack& Here();
  void Append(const char* event, trace::JsonObject members) const;

  const topology::Settings& settings_;
  replay::Api* const virtual_job_;
  std::map<check::CallSite, Stack> stacks_;
  std::set<std::tuple<std::string, size_t, uint32_t>> logged_;
};

}  // namespace softrvt::provider
