// Serves --stats under `softrvt env`, where no launcher collects. A crash loses the line.
#pragma once

#include <unistd.h>

#include <cerrno>

#include "provider/device/component.h"
#include "provider/log.h"
#include "rvt/engine.h"
#include "trace/counters.h"

namespace softrvt::provider {

class ExitStats final : public Component {
 public:
  ExitStats(rvt::Engine& engine, std::string path) : path_(std::move(path)) {
    engine.Subscribe(counter_, {rvt::Topic::kPackets, rvt::Topic::kRecovery});
  }

  net::FaultListener& fault_listener() { return counter_; }

  void OnStopped() override {
    const std::string error =
        trace::AppendStatsLine(path_, getpid(), program_invocation_short_name, counters_);
    if (!error.empty()) Warn("%s", error.c_str());
  }

 private:
  std::string path_;
  trace::Counters counters_;
  trace::Counter counter_{counters_};
};

}  // namespace softrvt::provider
